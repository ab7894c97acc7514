"""django-post_office: `send_many` in thousands, while a second process works off the queue with two of its own."""

import multiprocessing
import os
import time
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection

from benchmarks import workload
from benchmarks.peers import cue

BATCH = 1000
PROCESSES = 2


def set_up():
    url = urlsplit(os.environ["BENCH_DATABASE_URL"])
    login = {"USER": url.username, "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}
    settings.configure(
        INSTALLED_APPS=["post_office"],
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:], **login}},
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
        EMAIL_HOST="127.0.0.1",
        EMAIL_PORT=cue.SINK_PORT,
        POST_OFFICE={"BATCH_SIZE": BATCH, "THREADS_PER_PROCESS": cue.CONNECTIONS // PROCESSES, "LOG_LEVEL": 1},
    )
    django.setup()
    call_command("migrate", verbosity=0)


def keep_sending():
    from post_office.mail import send_queued

    while True:
        connection.close()
        if not send_queued(PROCESSES)[0]:
            time.sleep(0.02)


def main():
    set_up()
    from post_office.mail import send_many
    from post_office.models import EmailTemplate

    template = EmailTemplate.objects.create(
        name="shipped", subject=workload.SUBJECT, content=workload.TEXT, html_content=workload.HTML
    )
    connection.close()
    sender = multiprocessing.get_context("fork").Process(target=keep_sending)
    sender.start()
    cue.wait_for_start()
    for start in range(0, cue.MAILS, BATCH):
        common = {"sender": workload.SENDER, "template": template}
        numbers = range(start, min(start + BATCH, cue.MAILS))
        send_many([common | {"recipients": [workload.recipient(n)], "context": workload.variables(n)} for n in numbers])
    sender.join()


if __name__ == "__main__":
    main()
