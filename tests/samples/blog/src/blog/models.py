"""The tables, and the parts of them that a client may send."""

from sqlmodel import Field, Relationship, SQLModel


class NewUser(SQLModel):
    name: str = Field(min_length=1, max_length=80)
    email: str = Field(min_length=3, max_length=254, unique=True)


class User(NewUser, table=True):
    __tablename__ = "users"

    id: int | None = Field(default=None, primary_key=True)
    posts: list["Post"] = Relationship(back_populates="author")


class NewPost(SQLModel):
    title: str = Field(min_length=1, max_length=200)
    body: str = ""
    author_id: int = Field(foreign_key="users.id", index=True)


class Post(NewPost, table=True):
    __tablename__ = "posts"

    id: int | None = Field(default=None, primary_key=True)
    published: bool = False
    author: User = Relationship(back_populates="posts")
