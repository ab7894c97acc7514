// Seals a mail to Postroom's public key, so that RabbitMQ never holds its content. It needs `npm install jose amqplib`,
// POSTROOM_BROKER_URL, and in POSTROOM_SEALING_KEY what `postroom sealing-key` prints.

import amqp from "amqplib";
import { CompactEncrypt, importJWK } from "jose";

const REPLY_TO = "amq.rabbitmq.reply-to";
const command = {
  idempotency_key: "lab:17:ready",
  to: "Pat <pat@example.com>",
  subject: "Your lab results",
  markdown: "They are ready, and **all is well**.",
};

const jwk = JSON.parse(process.env.POSTROOM_SEALING_KEY);
const sealed = await new CompactEncrypt(new TextEncoder().encode(JSON.stringify(command)))
  .setProtectedHeader({ alg: jwk.alg, enc: "A256GCM", kid: jwk.kid })
  .encrypt(await importJWK(jwk));

const url = new URL(process.env.POSTROOM_BROKER_URL);
const connection = await amqp.connect(url.href);
const channel = await connection.createConfirmChannel();

// The reply is optional. Subscribe before you publish, on the same channel and with automatic acknowledgement.
let onReply;
const reply = new Promise((resolve, reject) => {
  onReply = resolve;
  setTimeout(reject, 30_000, new Error("no reply; it is safe to publish the command again with its key")).unref();
});
await channel.consume(REPLY_TO, onReply, { noAck: true });

// The properties are not sealed, so keep content out of them. userId names the producer.
channel.publish("postroom.commands", "email.send", Buffer.from(sealed), {
  contentType: "application/jose",
  persistent: true,
  userId: decodeURIComponent(url.username) || "guest",
  replyTo: REPLY_TO,
});
await channel.waitForConfirms();

const result = JSON.parse((await reply).content);
console.log(result.status, result.message_id ?? result.reasons);
process.exitCode = result.status === "REFUSED" ? 1 : 0;
await connection.close();
