# Recoil on stdio, as a user without privileges. See "In a container" in docs/setup.md.

FROM python:3.12-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN python -m venv /opt/recoil && /opt/recoil/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
# It stays root's, so that nothing the server runs can change the server.
COPY --from=build /opt/recoil /opt/recoil
# The folders are open to all so that `docker run --user` works with any id.
RUN useradd --uid 1000 --create-home recoil && install -d -m 1777 /project /state
ENV PATH=/opt/recoil/bin:$PATH RECOIL_HOME=/state
USER 1000
WORKDIR /project
ENTRYPOINT ["recoil"]
CMD ["serve"]
