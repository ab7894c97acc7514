// Runs oidc-provider, a certified OpenID Connect server, on loopback. It prints its issuer once it listens.
// Any password is right. The accounts, and what is wrong with their tokens, come from `identity_provider.py`.

import { createHmac, generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const { accounts, clients } = JSON.parse(await text(process.stdin));
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const [key, nextKey] = [newKey(), newKey()];
let rotated = false;

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
// To a browser, localhost is another site than the console's 127.0.0.1, so its rules for cookies apply as in real life.
const issuer = `http://localhost:${server.address().port}`;

const provider = new Provider(issuer, {
  clients,
  jwks: { keys: [{ ...key.export({ format: "jwk" }), kid: "first" }] },
  cookies: { keys: ["test"] },
  claims: { email: ["email", "email_verified"], profile: ["preferred_username"], groups: ["groups"] },
  features: { devInteractions: { enabled: false } },
  pkce: { required: () => true },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts[sub].claims }) }),
  async loadExistingGrant({ oidc }) {
    const grant = new provider.Grant({ clientId: oidc.client.clientId, accountId: oidc.session.accountId });
    grant.addOIDCScope(oidc.params.scope);
    await grant.save();
    return grant;
  },
});

const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
const signers = {
  right: [{ alg: "RS256", kid: "first" }, (data) => sign("sha256", data, key)],
  // Some providers put their certificate into the header.
  certificate: [{ alg: "RS256", kid: "first", x5c: ["A".repeat(2000)] }, (data) => sign("sha256", data, key)],
  next: [{ alg: "RS256", kid: "next" }, (data) => sign("sha256", data, nextKey)],
  unpublished: [{ alg: "RS256", kid: "first" }, (data) => sign("sha256", data, nextKey)],
  secret: [{ alg: "HS256" }, (data) => createHmac("sha256", clients[0].client_secret).update(data).digest()],
  none: [{ alg: "none" }, () => Buffer.alloc(0)],
};

// A sound server issues no bad token, so an account's `id_token` and `signer` are applied on the way out.
provider.use(async (ctx, next) => {
  await next();
  if (ctx.path === "/jwks" && rotated) {
    const { n, e, kty } = nextKey.export({ format: "jwk" });
    ctx.body = { keys: [...ctx.body.keys, { n, e, kty, kid: "next" }] };
  }
  if (!ctx.body?.id_token) return;
  const claims = JSON.parse(Buffer.from(ctx.body.id_token.split(".")[1], "base64url"));
  const { id_token, signer } = accounts[claims.sub];
  if (!id_token && !signer) return;
  rotated ||= signer === "next";
  const [header, signature] = signers[signer ?? "right"];
  const data = `${encode(header)}.${encode({ ...claims, ...id_token })}`;
  ctx.body.id_token = `${data}.${signature(Buffer.from(data)).toString("base64url")}`;
});

const answer = provider.callback();
server.on("request", async (request, response) => {
  if (!request.url.startsWith("/interaction/")) return answer(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end(`<form method="post" action="${issuer}${request.url}"><label>Account <input name="account"></label>
      <button>Log in</button> <button name="cancel" value="yes">Cancel</button></form>`);
  }
  const form = new URLSearchParams(await text(request));
  const result = form.has("cancel") ? { error: "access_denied" } : { login: { accountId: form.get("account") } };
  await provider.interactionFinished(request, response, result);
});
console.log(`issuer ${issuer}`);
