import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { load, optimize, save } from "../../src/index.ts";
import { serveView } from "../../src/viewer/index.ts";
import { BIN, fixture, scratch } from "../bin/process.js";
import { dense, savedWithData } from "./models.js";

async function start(model = dense(), options = {}) {
  const server = await serveView(model, options);
  onTestFinished(() => server.close());
  return new URL(server.url);
}

const JSON_TYPE = { "Content-Type": "application/json" };
const GRAPH = JSON.stringify({ question: "graph", args: {} });

/** Sends the path and the headers as they are, which `fetch` would not. */
async function send({ hostname, port }, path, { body, headers, method = body === undefined ? "GET" : "POST" } = {}) {
  const [response] = await once(request({ hostname, port, path, method, headers, agent: false }).end(body), "response");
  return { status: response.statusCode, headers: response.headers, body: Buffer.concat(await response.toArray()) };
}

test("it answers its own page, on the loopback address, behind a token", async () => {
  const url = await start();
  expect(url.href).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/[0-9a-f]{32}\/$/);
  expect((await start()).pathname).not.toBe(url.pathname);
  const page = await send(url, `${url.pathname}?x`);
  expect(page.body.toString()).toContain("connect-src 'self'");
  expect(page.headers).toMatchObject({ "referrer-policy": "no-referrer", "cache-control": "no-store" });
  const answer = await send(url, `${url.pathname}ask`, { body: GRAPH, headers: { ...JSON_TYPE, Origin: url.origin } });
  expect(JSON.parse(answer.body).answer.model.graph.nodes).toHaveLength(5);
  await expect(serveView(undefined, { port: Number(url.port) })).rejects.toThrow("it is in use");
});

test("it refuses every other request, allows no other origin, and goes on", async () => {
  const url = await start();
  const root = url.pathname;
  const ask = (headers, body = GRAPH) => [`${root}ask`, { body, headers: { ...JSON_TYPE, ...headers } }];
  const refused = [
    [404, "/"],
    [404, `/${"0".repeat(32)}/`],
    [404, root.slice(0, -2)],
    [404, "/ask", { body: GRAPH, headers: JSON_TYPE }],
    [404, `${root}../package.json`],
    [404, `${root}%2e%2e%2fpackage.json%`],
    [404, `${root}constructor`, { body: "{}", headers: JSON_TYPE }],
    [404, `${root}file`, { body: '{"index": "length"}', headers: JSON_TYPE }],
    [403, root, { headers: { Host: `rebound.example:${url.port}` } }],
    [403, root, { headers: { Host: "127.0.0.1.rebound.example" } }],
    [403, ...ask({ Origin: "https://other.example" })],
    [403, ...ask({ Origin: "http://127.0.0.1:1" })],
    [403, ...ask({ Origin: "null" })],
    [405, `${root}ask`],
    [405, `${root}ask`, { method: "OPTIONS" }],
    [415, ...ask({ "Content-Type": "text/plain" })],
    [411, ...ask({ "Transfer-Encoding": "chunked" })],
    [413, ...ask({ "Content-Length": 2 ** 30 })],
    [400, ...ask({}, "{")],
    [400, ...ask({}, "null")],
  ];
  for (const [status, path, options] of refused) {
    const response = await send(url, path, options);
    expect([path, options, response.status]).toEqual([path, options, status]);
    expect(Object.keys(response.headers).filter((name) => name.startsWith("access-control"))).toEqual([]);
  }
  const cutShort = `POST ${root}ask HTTP/1.1\r\nHost: ${url.host}\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{`;
  for (const text of ["\0 nonsense\r\n\r\n", cutShort])
    await once(connect(url.port, url.hostname).end(text).resume(), "close");
  expect(JSON.parse((await send(url, ...ask({}, '{"question": {"toString": 1}}'))).body)).toHaveProperty("error");
  expect(JSON.parse((await send(url, ...ask())).body)).toHaveProperty("answer");
});

test("the optimised model comes with its data file, as save writes them", async () => {
  const path = await savedWithData();
  const url = await start(path);
  const post = async (name, body) =>
    (await send(url, url.pathname + name, { body: JSON.stringify(body), headers: JSON_TYPE })).body;
  const { answer: names } = JSON.parse(await post("files", {}));
  expect(names).toEqual(["model.opt.onnx", "model.opt.onnx.data"]);
  const { files } = await save(optimize(await load(path)).model, join(scratch(), names[0]));
  for (const [index, file] of files.entries()) expect(await post("file", { index })).toEqual(readFileSync(file));
});

test("the command prints its URL, and serves where there is no browser", async () => {
  const env = { ...process.env, BROWSER: join(scratch(), "absent") };
  const child = spawn(process.execPath, [BIN, "view", fixture("dense/model.json"), "--json"], { env });
  onTestFinished(() => child.kill());
  const url = new URL(JSON.parse((await once(child.stdout, "data"))[0]).url);
  const { body } = await send(url, `${url.pathname}ask`, { body: GRAPH, headers: JSON_TYPE });
  expect(JSON.parse(body).answer.model.file).toBe("model.json");
});
