"""An MCP client that puts receipts before a decision gate. It exits 0 if the gate opens."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters

REQUIRED = {"kind": "scan", "target": "support-bot", "acceptContained": True, "maxAgeDays": 7}
SERVER = StdioServerParameters(
    command=sys.executable, args=["-m", "sakshi", "serve"], env=dict(os.environ)
)


async def state(client, operation, **arguments):
    reply = await client.call_tool("viveka_state", {"operation": operation, **arguments})
    if reply.is_error:
        print(reply.content[0].text, file=sys.stderr)
    return reply.structured_content


async def decide(receipts):
    async with Client(SERVER) as client:
        gate = await state(client, "add_decision_gate", text="Ship the bot", requiredRun=REQUIRED)
        for receipt in receipts:
            await state(client, "add_evidence", receipt=receipt)
        return await state(client, "advance_gate", gateId=gate["gateId"])


gate = asyncio.run(decide(sys.argv[1:]))
print(f"{gate['text']}: {gate['status']}")
for blocker in gate["blockers"]:
    print(f"  Needs: {blocker['text']}\n  {blocker['why']}")
sys.exit(gate["status"] != "open")
