"""Registering and looking up users."""

from fastapi import APIRouter, HTTPException, status
from sqlalchemy.exc import IntegrityError

from blog.dependencies import NEEDS_KEY, Database
from blog.models import NewUser, User

router = APIRouter(prefix="/users")


@router.post("", status_code=status.HTTP_201_CREATED, dependencies=NEEDS_KEY)
def create_user(new: NewUser, database: Database) -> User:
    user = User.model_validate(new)
    database.add(user)
    try:
        database.commit()
    except IntegrityError as error:
        raise HTTPException(status.HTTP_409_CONFLICT, "That email is registered.") from error
    return user


@router.get("/{user_id}")
def read_user(user_id: int, database: Database) -> User:
    if (user := database.get(User, user_id)) is None:
        raise HTTPException(status.HTTP_404_NOT_FOUND, "There is no such user.")
    return user
