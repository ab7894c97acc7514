"""Celery on RabbitMQ: a task for each mail, with confirms, late acknowledgements and SMTP connections kept open."""

import os
import smtplib
import sys
import threading
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.utils import formatdate, make_msgid

from celery import Celery, signals
from jinja2 import Template

from benchmarks import workload
from benchmarks.peers import cue

app = Celery(broker=os.environ["BENCH_BROKER_URL"])
app.conf.update(
    task_acks_late=True,
    task_ignore_result=True,
    broker_transport_options={"confirm_publish": True},
    worker_enable_remote_control=False,
    worker_prefetch_multiplier=4,
)
SUBJECT, TEXT, HTML = Template(workload.SUBJECT), Template(workload.TEXT), Template(workload.HTML, autoescape=True)
own = threading.local()


@signals.worker_ready.connect
def say_ready(**_):
    print("ready", file=sys.__stdout__, flush=True)


@app.task(name="send")
def send(to, variables):
    message = MIMEMultipart("alternative", boundary="=_part")
    message["From"], message["To"], message["Subject"] = workload.SENDER, to, SUBJECT.render(variables)
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain="example.com")
    message.attach(MIMEText(TEXT.render(variables), "plain", "utf-8"))
    message.attach(MIMEText(HTML.render(variables), "html", "utf-8"))
    if not hasattr(own, "smtp"):
        own.smtp = smtplib.SMTP("127.0.0.1", cue.SINK_PORT, local_hostname="bench")
    own.smtp.sendmail(workload.SENDER, [to], message.as_string())


if __name__ == "__main__":
    with app.producer_or_acquire() as producer:
        cue.wait_for_start()
        for number in range(cue.MAILS):
            send.apply_async((workload.recipient(number), workload.variables(number)), producer=producer)
