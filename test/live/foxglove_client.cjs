// Prints, as JSON, every topic on offer and one decoded message of each topic asked for.
const { FoxgloveClient } = require("@foxglove/ws-protocol");
const { parse } = require("@lichtblick/rosmsg");
const { MessageReader } = require("@lichtblick/rosmsg2-serialization");
const WebSocket = require("ws");

const [url, ...wanted] = process.argv.slice(2);
// The SDK speaks this protocol under a newer name, which Foxglove's app also offers.
FoxgloveClient.SUPPORTED_SUBPROTOCOL = "foxglove.sdk.v1";
const client = new FoxgloveClient({ ws: new WebSocket(url, ["foxglove.sdk.v1"]) });
const offered = {};
const decoded = {};
const subscriptions = new Map();
let time = 0;

client.on("error", (error) => {
  throw error;
});
client.on("close", () => {
  throw new Error(`nothing came on ${wanted.filter((topic) => !(topic in decoded))}`);
});
client.on("time", ({ timestamp }) => (time = Number(timestamp)));
client.on("advertise", (channels) => {
  for (const { id, topic, schema, schemaName } of channels) {
    offered[topic] = schemaName;
    const reader = new MessageReader(parse(schema, { ros2: true }));
    if (wanted.includes(topic)) subscriptions.set(client.subscribe(id), { topic, reader });
  }
});
client.on("message", ({ subscriptionId, data }) => {
  const { topic, reader } = subscriptions.get(subscriptionId);
  if (topic in decoded) return;
  decoded[topic] = reader.readMessage(data);
  if (Object.keys(decoded).length < wanted.length) return;
  const plain = (_, value) => (ArrayBuffer.isView(value) ? Array.from(value) : value);
  process.stdout.write(JSON.stringify({ offered, decoded, time }, plain), () => process.exit(0));
});
