-- A week of mail, oldest first, as Postroom would have left it. :count is the number of messages,
-- and :tenant gives the tenant of an id.
-- Bodies are left out: no page that is measured reads one.

INSERT INTO delivery (id, created_at, due_at, wake_at, finished_at, attempt, spent, channel, destination, lane, state,
                      tenant)
SELECT id, at, at, at, CASE WHEN state <> 'WAITING' THEN at END, tries, tries, 'email', 'relay', 'urgent', state,
       :tenant
FROM generate_series(1, :count) AS id,
     LATERAL (SELECT now() - interval '7 days' * (:count - id) / :count AS at) AS stored,
     LATERAL (SELECT CASE WHEN id > :count * (1 - :waiting) THEN 'WAITING' WHEN id % 499 = 0 THEN 'DEAD_LETTER'
                          WHEN id % 101 = 0 THEN 'SUPPRESSED' ELSE 'SENT' END AS state) AS ending,
     LATERAL (SELECT CAST(state IN ('SENT', 'DEAD_LETTER') AS int) AS tries) AS tried;

INSERT INTO email_message (id, classified, producer, category, idempotency_key, rfc_message_id, sender, subject,
                           template, template_version, linked_table, linked_id, body_sha256, feedback, tenant)
SELECT id, false, 'shop', 'TRANSACTIONAL', 'order:' || id || ':shipped', '<' || md5(id::text) || '@example.com>',
       'hello@example.com', 'Order ' || id || ' is on its way',
       CASE WHEN id <= :count / 100 THEN 'retired' ELSE 'template_' || id % 20 END, 1, 'orders', id, sha256(int8send(id)),
       CASE WHEN state <> 'SENT' OR id % 11 = 0 THEN NULL WHEN id % 97 = 0 THEN 'BOUNCED'
            WHEN id % 2003 = 0 THEN 'COMPLAINED' ELSE 'DELIVERED' END, tenant
FROM delivery ORDER BY id;

-- Five mails for each person, and one address that gets a fiftieth of everything.
INSERT INTO email_recipient (message_id, position, kind, address, address_key)
SELECT id, 0, 'to', address, address
FROM generate_series(1, :count) AS id,
     LATERAL (SELECT CASE WHEN id % 50 = 0 THEN 'ops' ELSE 'pat' || id % (:count / 5) END || '@example.com') AS one (address);

INSERT INTO delivery_attempt (delivery_id, started_at, ended_at, number, claimed_by, provider, outcome, code,
                              provider_message_id)
SELECT id, finished_at, finished_at, 1, 'benchmark', 'relay', CASE state WHEN 'SENT' THEN 'accepted' ELSE 'permanent' END,
       CASE state WHEN 'SENT' THEN '250' ELSE '554' END, CASE state WHEN 'SENT' THEN 'their-' || id END
FROM delivery WHERE attempt = 1 ORDER BY id;

INSERT INTO email_event_count (hour, type, provider, events)
SELECT date_trunc('hour', finished_at, 'UTC'), feedback, 'relay', count(*)
FROM email_message JOIN delivery USING (id) WHERE feedback IS NOT NULL GROUP BY 1, 2;

INSERT INTO email_tenant_count (tenant, hour, type, total)
SELECT email_message.tenant, date_trunc('hour', finished_at, 'UTC'), feedback, count(*)
FROM email_message JOIN delivery USING (id) WHERE feedback IS NOT NULL GROUP BY 1, 2, 3;

INSERT INTO tenant (name, settings) SELECT DISTINCT tenant, jsonb '{}' FROM delivery WHERE tenant <> 'default';

INSERT INTO suppression (address_key, scope, reason, source, created_at)
SELECT 'pat' || n || '@example.com', 'ALL', 'HARD_BOUNCE', 'benchmark', now() - interval '1 day' * (n % 14)
FROM generate_series(1, :count / 20) AS n;

INSERT INTO command_refusal (kind, producer, idempotency_key, address_keys, reasons)
SELECT 'email', 'shop', 'refused:' || n, ARRAY['pat' || n || '@example.com'],
       '[{"code": "unknown_template", "field": "template", "message": "there is no template of that name"}]'
FROM generate_series(1, :count / 100) AS n;

-- A service is not ready while stored values name a key that it lacks.
INSERT INTO idempotency_key (key_hash, message_id, rfc_message_id, sealed_fingerprint)
SELECT sha256(int8send(id)), id, rfc_message_id, decode(':key_header', 'hex') || sha256(int8send(-id)) FROM email_message;

SELECT setval('delivery_id_seq', :count);

ANALYZE;
