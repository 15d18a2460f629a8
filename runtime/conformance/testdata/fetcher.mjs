// Fetches the URL on each line with the token in its environment, and prints the answer.
import { createInterface } from "node:readline";

for await (const url of createInterface({ input: process.stdin })) {
  try {
    const response = await fetch(url.trim(), { headers: { authorization: `Bearer ${process.env.TOKEN}` } });
    console.log(await response.text());
  } catch (error) {
    console.log(`failed: ${error.cause?.code}`);
  }
}
