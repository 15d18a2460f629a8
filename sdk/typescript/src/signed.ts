// Checks that a list of tools is what its tenant accepted.
import { createHash } from "node:crypto";
import canonicalize from "canonicalize";
import { compactVerify, importJWK } from "jose";
import { BulkheadError } from "./connection.js";

/** The header that has Bulkhead sign each list of tools. Give it to your MCP client. */
export const SIGN_TOOLS = { "Bulkhead-Sign-Tools": "1" } as const;

const FIELDS = ["name", "title", "description", "inputschema", "outputschema", "annotations"];
const ANNOTATIONS = ["title", "readonlyhint", "destructivehint", "idempotenthint", "openworldhint"];

function covered(fields: object, names: string[]): Record<string, unknown> {
  return Object.fromEntries(Object.entries(fields).filter(([name, value]) => names.includes(name.toLowerCase()) && value != null));
}

async function vouchedFor(signature: string, publicKey: string): Promise<string[]> {
  try {
    const key = await importJWK({ kty: "OKP", crv: "Ed25519", x: publicKey.trim() }, "EdDSA");
    const { payload, protectedHeader } = await compactVerify(signature, key, { algorithms: ["EdDSA"] });
    return protectedHeader.typ === "tools+jwt" ? (JSON.parse(Buffer.from(payload).toString()) as { tools: string[] }).tools : [];
  } catch (cause) {
    throw new BulkheadError(`The list of tools was not signed with that key: ${String(cause)}`, "bad_signature", undefined, { cause });
  }
}

/** Throws unless each tool of a tools/list result is signed with the tenant's key. */
export async function verifyTools(result: { tools: { name: string }[]; _meta?: Record<string, unknown> }, publicKey: string): Promise<void> {
  const signature = result._meta?.["bulkhead/signature"];
  if (typeof signature !== "string") throw new BulkheadError("The list of tools is not signed. Send the header SIGN_TOOLS.", "bad_signature");
  const vouched = new Set(await vouchedFor(signature, publicKey));
  for (const tool of result.tools) {
    const fields = covered(tool, FIELDS);
    if (fields.annotations?.constructor === Object) fields.annotations = covered(fields.annotations, ANNOTATIONS);
    if (!vouched.has(createHash("sha256").update(canonicalize(fields) ?? "").digest("base64url"))) {
      throw new BulkheadError(`The tool ${JSON.stringify(tool.name)} is not as it was accepted and signed.`, "bad_signature");
    }
  }
}
