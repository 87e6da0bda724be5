"""A chain as a reasoning graph."""

GRAPH_PROMPT = """\
Solve this in numbered steps, one line and one operation each, in exactly this form:
Step 1: <what you work out, with the calculation> | uses: question | result: <the value or fact found>
Step 2: <what you work out, with the calculation> | uses: step 1 | result: <the value or fact found>
After "uses:", list the earlier steps whose results the step needs.
Then write a line that starts with "Final answer:", followed by your reply."""
