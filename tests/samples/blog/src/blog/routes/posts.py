"""Writing, publishing and reading posts."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, status
from sqlmodel import col, select

from blog.dependencies import NEEDS_KEY, Database, Queue
from blog.models import NewPost, Post
from blog.routes.users import read_user

router = APIRouter(prefix="/posts")


@router.post("", status_code=status.HTTP_201_CREATED, dependencies=NEEDS_KEY)
def create_post(new: NewPost, database: Database) -> Post:
    read_user(new.author_id, database)
    post = Post.model_validate(new)
    database.add(post)
    database.commit()
    return post


@router.get("")
def list_posts(database: Database, limit: Annotated[int, Query(ge=1, le=100)] = 20) -> list[Post]:
    newest_first = select(Post).where(Post.published).order_by(col(Post.id).desc())
    return list(database.exec(newest_first.limit(limit)))


@router.get("/{post_id}")
def read_post(post_id: int, database: Database) -> Post:
    post = database.get(Post, post_id)
    if post is None or not post.published:
        raise HTTPException(status.HTTP_404_NOT_FOUND, "There is no such post.")
    return post


@router.post("/{post_id}/publish", dependencies=NEEDS_KEY)
def publish_post(post_id: int, database: Database, queue: Queue) -> Post:
    if (post := database.get(Post, post_id)) is None:
        raise HTTPException(status.HTTP_404_NOT_FOUND, "There is no such post.")
    if not post.published:
        post.published = True
        database.commit()
        queue.send("post.published", {"id": post.id, "title": post.title})
    return post
