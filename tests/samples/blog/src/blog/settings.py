"""Settings, from `BLOG_*` variables or `.env`."""

from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="BLOG_", env_file=".env", env_file_encoding="utf-8", extra="ignore"
    )

    title: str = "Blog"
    database_url: str = "sqlite:///blog.db"
    api_key: SecretStr
