"""A notebook as a FastAPI app. It has no keys, so anyone who reaches it may do anything."""

from fastapi import FastAPI
from pydantic import BaseModel

# valetkey names each action by its operationId. This makes that the function's name.
app = FastAPI(title="Notes", generate_unique_id_function=lambda route: route.name)
notes = ["Buy milk"]


class Note(BaseModel):
    text: str


@app.get("/notes")
async def list_notes() -> list[str]:
    return notes


@app.post("/notes")
async def add_note(note: Note) -> list[str]:
    notes.append(note.text)
    return notes


@app.delete("/notes")
async def clear_notes() -> list[str]:
    notes.clear()
    return notes


@app.delete("/account")
async def delete_account() -> str:
    notes.clear()
    return "Deleted."
