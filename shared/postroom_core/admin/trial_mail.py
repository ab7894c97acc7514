from postroom_core.admin.send_test import queue_mail

send_trial_mail = queue_mail  # moved
