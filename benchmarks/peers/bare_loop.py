"""aiosmtplib alone: one mail, built once, sent again and again. Nothing is rendered or stored."""

import asyncio
from email import policy
from email.message import EmailMessage

import aiosmtplib
import uvloop

from benchmarks import workload
from benchmarks.peers import cue


async def main():
    message = EmailMessage(policy.SMTP)
    message["From"], message["Subject"] = workload.SENDER, workload.SUBJECT
    message.set_content(workload.TEXT, cte="quoted-printable")
    message.add_alternative(workload.HTML, subtype="html", cte="quoted-printable")
    data, numbers = message.as_bytes(), iter(range(cue.MAILS))

    async def keep_sending():
        async with aiosmtplib.SMTP(hostname="127.0.0.1", port=cue.SINK_PORT, start_tls=False) as smtp:
            for number in numbers:
                await smtp.sendmail(workload.SENDER, [workload.recipient(number)], data)

    cue.wait_for_start()
    await asyncio.gather(*(keep_sending() for _ in range(cue.CONNECTIONS)))
    # Its peak memory can be read only while it lives.
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main())
