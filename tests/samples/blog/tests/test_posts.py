import pytest


@pytest.fixture
def draft(client, author):
    return client.post("/posts", json={"title": "Hello", "author_id": author["id"]}).json()


def test_a_draft_is_hidden(client, draft):
    assert client.get("/posts").json() == []
    assert client.get(f"/posts/{draft['id']}").status_code == 404


def test_a_published_post_is_listed(client, draft):
    client.post(f"/posts/{draft['id']}/publish")
    assert [post["title"] for post in client.get("/posts").json()] == ["Hello"]


def test_publishing_twice_sends_one_message(app, client, draft):
    client.post(f"/posts/{draft['id']}/publish")
    client.post(f"/posts/{draft['id']}/publish")
    assert app.state.queue.receive("post.published") == {"id": draft["id"], "title": "Hello"}
    assert app.state.queue.receive("post.published") is None


def test_a_post_needs_a_real_author(client):
    assert client.post("/posts", json={"title": "Hello", "author_id": 99}).status_code == 404
