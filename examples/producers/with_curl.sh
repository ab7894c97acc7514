#!/bin/sh
# Over HTTP, with a key from `postroom keys create shop --permission send`.
curl --silent --show-error --fail-with-body "http://127.0.0.1:${POSTROOM_API_PORT:-8080}/v1/emails" \
    --header "Authorization: Bearer ${POSTROOM_API_KEY:?}" \
    --header "Content-Type: application/json" \
    --data '{
        "idempotency_key": "user:42:welcome",
        "to": "pat@example.com",
        "subject": "Welcome",
        "markdown": "Your account is **ready**."
    }'
