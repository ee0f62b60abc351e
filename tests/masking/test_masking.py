import json
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recoil.masking import Masker
from recoil.masking.logs import MaskingFormatter

SECRET = "sk-made-up-4f9a8b7c6d5e"


def masker(**variables):
    made = Masker()
    made.learn(variables)
    return made


def streamed(made, pieces):
    stream = made.stream()
    fed = "".join(map(stream.feed, pieces)) + stream.finish()
    *first, last = pieces or [""]
    assert "".join(map(stream.feed, first)) + stream.finish(last) == fed
    return fed


@pytest.mark.parametrize(
    "name",
    [
        "OPENAI_API_KEY",
        "GITHUB_TOKEN",
        "PGPASSWORD",
        "MYSQL_PWD",
        "db_pass",
        "SECRET_KEY_BASE",
        "AWS_SECRET_ACCESS_KEY",
        "clientSecret",
        "APIKEY",
        "TOKEN2",
        "X-Api-Key",
        "Authorization",
    ],
)
def test_the_value_of_a_secret_named_variable_is_masked(name):
    assert masker(**{name: SECRET}).mask(f"a{SECRET}b") == f"a[masked:{name}]b"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PWD", "/nowhere/project"),
        ("OLDPWD", "/nowhere/project"),
        ("SSLKEYLOGFILE", "/nowhere/keys.log"),
        ("SSH_AUTH_SOCK", "/nowhere/agent.1"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/usr/share/account.json"),
        ("TOKENIZERS_PARALLELISM", "false-for-now"),
        ("MAX_TOKENS", "1000000000000"),
        ("GIT_AUTHOR_EMAIL", "someone@example.com"),
        ("GIT_CONFIG_KEY_0", "safe.directory"),
        ("KEYBOARD_LAYOUT", "us-international"),
        ("TOKEN_URL", "https://example.com/token"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("S3_KEY", "exports/orders.csv"),
        ("S3_KEY", "exports/year=2024/part-0001"),
        ("REPORT_KEY", "s3://bucket/Q1 Report.PDF"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "service-account.json"),
        ("SSL_KEY", "certs/server.key"),
        ("API_KEY", "test"),
        ("API_KEY", ""),
    ],
)
def test_ordinary_values_are_left_alone(name, value):
    assert masker(**{name: value}).mask(f"<{value}>") == f"<{value}>"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("S3_KEY", "madeUp0Key/K7MDxNG/bPxRfiCYmadeUp"),
        ("S3_KEY", "1/0123456789abcdef0123456789abcdef"),
        ("API_KEY", "correct/horse/battery"),
        ("DB_PASSWORD", "winter/2024.csv"),
        ("MAIL_KEY", "SG.made-up.value"),
    ],
)
def test_a_secret_with_slashes_or_dots_is_not_taken_for_a_path(name, value):
    assert masker(**{name: value}).mask(value) == f"[masked:{name}]"


def test_a_secret_is_masked_however_programs_usually_show_it():
    secret = '/Zm9v+"é\\\nsecond line'
    shown = f"{secret} {secret!r} {json.dumps(secret)} {quote(secret, safe='')}"
    assert masker(KEY=secret).mask(shown) == (
        "[masked:KEY] '[masked:KEY]' \"[masked:KEY]\" [masked:KEY]"
    )


def test_a_credential_inside_a_value_is_masked_alone_too():
    made = masker(
        Authorization=f"Bearer {SECRET}",
        DSN="host=db password=another-made-up-1",
        URL="amqp://me:made%40up%2Fword@queue",
    )
    assert made.mask(f"{SECRET} another-made-up-1 made@up/word") == (
        "[masked:Authorization] [masked:DSN] [masked:URL]"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgres://app:app@db/app", "postgres://app:[masked:DATABASE_URL]@db/app"),
        ("redis://:pw@cache:6379", "redis://:[masked:URL_PASSWORD]@cache:6379"),
        ("x://me@corp:p@s:s@host me@corp", "x://me@corp:[masked:URL_PASSWORD]@host me@corp"),
        ("x://u:pw@[::1]:5", "x://u:[masked:URL_PASSWORD]@[::1]:5"),
        (f"https://{SECRET}:pw@host", "https://[masked:KEY]:[masked:URL_PASSWORD]@host"),
    ],
)
def test_the_password_of_a_url_is_masked_and_the_rest_stays(text, expected):
    made = masker(DATABASE_URL="postgres://app:app@db/app", KEY=SECRET)
    assert made.mask(text) == streamed(made, text) == made.mask(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "http://localhost:8000/users/@me",
        "http://host:8000?to=me@example.com",
        "http://host:80,me@example.com",
        "ssh://git@host:22/repo@v1",
        'f"postgres://{user}:{password}@{host}"',
        "postgres://app:${DB_PASSWORD}@db postgres://app:***@db postgres://%s:%s@db",
    ],
)
def test_a_url_without_a_password_is_left_alone(text):
    assert Masker().mask(text) == streamed(Masker(), text) == text


def test_the_longer_of_two_secrets_wins():
    made = masker(SHORT_KEY=SECRET, LONG_KEY=SECRET + "-more")
    text = f"{SECRET}-more {SECRET}-m"
    assert made.mask(text) == streamed(made, text) == "[masked:LONG_KEY] [masked:SHORT_KEY]-m"


def test_a_secret_is_found_in_a_flood():
    flood = "x" * 100_000
    assert masker(KEY=SECRET).mask(flood + SECRET + flood) == f"{flood}[masked:KEY]{flood}"


def test_a_replaced_secret_stays_masked():
    made = masker(KEY=SECRET)
    made.learn({"KEY": "the-next-made-up-1"})
    assert made.mask(f"{SECRET} the-next-made-up-1") == "[masked:KEY] [masked:KEY]"


def test_a_stream_holds_back_only_what_could_be_a_secret():
    stream = masker(KEY=SECRET).stream()
    assert stream.feed("Name:") == "Name:"
    assert stream.feed(" see sk-ma") == " see "
    assert stream.feed("p http://host:") == "sk-map http://host:"
    assert stream.feed("80") == ""
    assert stream.feed(f"\n{SECRET}") == "80\n[masked:KEY]"
    assert stream.finish() == ""


def test_what_is_held_back_tells_code_nothing_about_a_secret_that_it_lacks():
    made = Masker()
    made.learn({"KEY": SECRET}, withheld=True)
    assert made.mask_start("sk-made") == "sk-made"
    assert streamed(made, SECRET) == "[masked:KEY]"
    made.learn({"KEY": SECRET})
    assert made.mask_start("cut at sk-made") == "cut at "


def test_a_logged_traceback_is_masked(caplog):
    caplog.handler.setFormatter(MaskingFormatter(masker(KEY=SECRET)))
    logging.getLogger("recoil").error("Failed", exc_info=ValueError(SECRET))
    assert "ValueError: [masked:KEY]" in caplog.text


def test_a_stream_sees_a_secret_that_was_learned_after_it_began():
    made = Masker()
    stream = made.stream()
    made.learn({"KEY": SECRET})
    assert stream.feed(SECRET[:5]) + stream.feed(SECRET[5:]) == "[masked:KEY]"


@pytest.mark.parametrize(("start", "piece"), [("x://u:", "p" * 1000), ("", "1a" * 500)])
def test_a_stream_holds_back_a_bounded_amount(start, piece):
    stream = masker(KEY="1a" * 6).stream()
    released = stream.feed(start) + "".join(stream.feed(piece) for _ in range(100))
    assert len(released) > 90_000
    assert len(stream.finish()) < 5_000


PARTS = [SECRET, SECRET[:9], SECRET[9:], "ab1ab1ab", "1ab", "x://", "://u:", *":/@u8, \n"]


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(st.sampled_from(PARTS), max_size=14).map("".join), st.integers(1, 9))
def test_how_text_is_split_makes_no_difference(text, size):
    made = masker(KEY=SECRET, TOKEN="ab1ab1ab", PEM_KEY="1ab\nab1ab1ab\nu")
    whole = made.mask(text)
    assert SECRET not in whole
    assert streamed(made, [text[at : at + size] for at in range(0, len(text), size)]) == whole


def test_secrets_that_threads_learn_at_once_are_all_kept():
    masker, secrets = Masker(), [f"sk-live-{number:020}" for number in range(400)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda secret: masker.learn({"API_KEY": secret}), secrets))
    finally:
        sys.setswitchinterval(interval)
    assert {masker.mask(secret) for secret in secrets} == {"[masked:API_KEY]"}
