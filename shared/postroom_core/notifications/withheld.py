"""Why a delivery that had been stored was not sent when it fell due."""

TOPIC_TURNED_OFF = "TOPIC_TURNED_OFF"
USER_ERASED = "USER_ERASED"
NOT_ALLOWED_IN_STAGING = "NOT_ALLOWED_IN_STAGING"

EXPLANATIONS = {
    TOPIC_TURNED_OFF: "By the time that it was due, the user had this channel off for the topic.",
    USER_ERASED: "The user was erased before it was due.",
    NOT_ALLOWED_IN_STAGING: "This is a staging system, and the recipient is not in POSTROOM_ALLOWED_RECIPIENTS.",
}
