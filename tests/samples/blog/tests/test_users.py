def test_a_registered_user_can_be_looked_up(client, author):
    assert client.get(f"/users/{author['id']}").json()["name"] == "Writer"


def test_an_email_registers_once(client, author):
    again = client.post("/users", json={"name": "Other", "email": author["email"]})
    assert again.status_code == 409


def test_writing_needs_the_key(client):
    user = {"name": "Other", "email": "other@example.com"}
    assert client.post("/users", json=user, headers={"X-API-Key": "wrong"}).status_code == 401
