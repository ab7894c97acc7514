"""Push messages, through APNs and FCM."""
