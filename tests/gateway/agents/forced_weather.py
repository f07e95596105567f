"""A tool call, a streamed answer and a structured one, on OpenAI's client with no key."""

import json

import openai
from pydantic import BaseModel, Field

CLIENT = openai.OpenAI()
USUAL = {"model": "gpt-4o", "temperature": 0, "max_tokens": 64}


class Weather(BaseModel):
    """Get the weather in a city."""

    city: str


class Planet(BaseModel):
    name: str = Field(max_length=20)
    moons: int = Field(ge=0, le=300)


tools = [openai.pydantic_function_tool(Weather, name="weather")]
messages = [{"role": "user", "content": "What is the weather in Paris?"}]
choice = {"type": "function", "function": {"name": "weather"}}
asked = CLIENT.chat.completions.create(messages=messages, tools=tools, tool_choice=choice, **USUAL)
[call] = asked.choices[0].message.tool_calls
messages += [asked.choices[0].message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
chunks = CLIENT.chat.completions.create(
    messages=messages, tools=tools, tool_choice="none", stream=True, **USUAL
)
answer = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
parsed = CLIENT.chat.completions.parse(
    messages=[{"role": "user", "content": "Describe Mars."}], response_format=Planet, **USUAL
)
planet = parsed.choices[0].message.parsed.model_dump()
print(json.dumps(json.loads(call.function.arguments) | {"answer": answer, "planet": planet}))
