"""What to do about an import that failed."""

import sys

from recoil.environments.environment import Environment
from recoil.environments.installed import distributions
from recoil.model.notices import Notice
from recoil.model.notices import environments as environment_notices

# The distributions whose import names differ from the names that install them.
_DISTRIBUTIONS = {
    "Bio": "biopython",
    "Crypto": "pycryptodome",
    "Cryptodome": "pycryptodomex",
    "IPython": "ipython",
    "Levenshtein": "levenshtein",
    "MySQLdb": "mysqlclient",
    "OpenGL": "pyopengl",
    "OpenSSL": "pyopenssl",
    "PIL": "pillow",
    "Xlib": "python-xlib",
    "absl": "absl-py",
    "airflow": "apache-airflow",
    "attr": "attrs",
    "azure.identity": "azure-identity",
    "azure.storage": "azure-storage-blob",
    "barcode": "python-barcode",
    "bs4": "beautifulsoup4",
    "bson": "pymongo",
    "cairo": "pycairo",
    "cassandra": "cassandra-driver",
    "corsheaders": "django-cors-headers",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "decouple": "python-decouple",
    "discord": "discord.py",
    "dns": "dnspython",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "editor": "python-editor",
    "engineio": "python-engineio",
    "environ": "django-environ",
    "faiss": "faiss-cpu",
    "ffmpeg": "ffmpeg-python",
    "fitz": "pymupdf",
    "fpdf": "fpdf2",
    "frontmatter": "python-frontmatter",
    "gi": "pygobject",
    "git": "gitpython",
    "github": "pygithub",
    "gitlab": "python-gitlab",
    "google.auth": "google-auth",
    "google.cloud.bigquery": "google-cloud-bigquery",
    "google.cloud.storage": "google-cloud-storage",
    "google.genai": "google-genai",
    "google.generativeai": "google-generativeai",
    "google.protobuf": "protobuf",
    "googleapiclient": "google-api-python-client",
    "grpc": "grpcio",
    "hydra": "hydra-core",
    "imblearn": "imbalanced-learn",
    "jose": "python-jose",
    "jwt": "pyjwt",
    "kafka": "kafka-python",
    "ldap": "python-ldap",
    "magic": "python-magic",
    "markdown_it": "markdown-it-py",
    "mpl_toolkits": "matplotlib",
    "multipart": "python-multipart",
    "mysql": "mysql-connector-python",
    "nacl": "pynacl",
    "odf": "odfpy",
    "opentelemetry": "opentelemetry-api",
    "osgeo": "gdal",
    "paho": "paho-mqtt",
    "pdfminer": "pdfminer.six",
    "pkg_resources": "setuptools",
    "pptx": "python-pptx",
    "psycopg2": "psycopg2-binary",
    "pylab": "matplotlib",
    "pythoncom": "pywin32",
    "pywt": "pywavelets",
    "rest_framework": "djangorestframework",
    "ruamel": "ruamel.yaml",
    "serial": "pyserial",
    "shapefile": "pyshp",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "skopt": "scikit-optimize",
    "slugify": "python-slugify",
    "snappy": "python-snappy",
    "snowflake": "snowflake-connector-python",
    "socketio": "python-socketio",
    "socks": "pysocks",
    "speech_recognition": "speechrecognition",
    "telegram": "python-telegram-bot",
    "umap": "umap-learn",
    "usb": "pyusb",
    "websocket": "websocket-client",
    "whisper": "openai-whisper",
    "win32api": "pywin32",
    "win32com": "pywin32",
    "wx": "wxpython",
    "yaml": "pyyaml",
    "z3": "z3-solver",
    "zmq": "pyzmq",
}


def known_distribution(module: str) -> str | None:
    """The distribution on record for `module`, or for the nearest package above it."""
    parts = module.split(".")
    parents = (".".join(parts[:end]) for end in range(len(parts), 0, -1))
    return next((_DISTRIBUTIONS[name] for name in parents if name in _DISTRIBUTIONS), None)


def missing_import_advice(module: str, environment: Environment) -> Notice | None:
    """The call that installs `module`, unless installing cannot be the cure."""
    parts = module.split(".")
    if not parts[0].isidentifier() or module.startswith("_") or parts[0] in sys.stdlib_module_names:
        return None
    known = known_distribution(module)
    # Python reports a dotted name only when the package above it did import.
    if len(parts) > 1 and known is None:
        return None
    name = known or distributions.canonical(module)
    if distributions.canonical(name) in distributions.versions(environment):
        return None
    return environment_notices.missing_import(
        module=module, environment=environment.name, package=name, known=known is not None
    )
