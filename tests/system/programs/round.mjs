// Creates a bandit, decides and rewards.
const [url, bandit] = process.argv.slice(2);

async function call(method, path, fields) {
  const response = await fetch(url + path, { method, body: JSON.stringify(fields) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

await call("PUT", `/bandits/${bandit}`, { arms: ["sale", "new"] });
const { decision_id } = await call("POST", "/decide", { bandit, context: { country: "FR" } });
console.log(JSON.stringify(await call("POST", "/reward", { decision_id, reward: 1 })));
