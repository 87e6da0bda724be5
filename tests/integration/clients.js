// Prints what the Node SDK's accumulators make of a tool loop through each API.
import OpenAI from "openai";

const client = new OpenAI({ baseURL: process.argv[2], apiKey: "unused", maxRetries: 0 });
const eggs = { name: "eggs", parameters: { type: "object" } };
const question = { role: "user", content: "How many eggs?" };
const model = "auto";

const counted = [];
const count = (text) => String(counted.push(JSON.parse(text).boxes));
const tools = [{ type: "function", function: { ...eggs, function: count } }];
const chat = await client.chat.completions.runTools({ model, messages: [question], tools, stream: true }).finalContent();

const respond = (input) => client.responses.stream({ model, input, tools: [{ type: "function", ...eggs }] }).finalResponse();
const { output } = await respond([question]);
const results = output.map((call) => ({ type: "function_call_output", call_id: call.call_id, output: count(call.arguments) }));
const response = await respond([question, ...output, ...results]);

const refused = await client.responses.create({ model, input: "Hi", previous_response_id: "resp_1" }).catch((error) => error);
const failure = (stream) => stream.done().catch((error) => error.message);
const broken = [
  await failure(client.chat.completions.stream({ model: "large", messages: [question] })),
  await failure(client.responses.stream({ model: "large", input: "Hi" })),
];

console.log(JSON.stringify({ counted, texts: [chat, response.output_text], refused: [refused.status, refused.param], broken }));
