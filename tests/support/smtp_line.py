"""An SMTP or LMTP client on a real socket."""


class SmtpLine:
    """A client that says exactly what it is told to."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def reply(self):
        """Empty once the server has hung up."""
        lines = [await self.reader.readline()]
        while lines[-1][3:4] == b"-":
            lines.append(await self.reader.readline())
        return b"".join(lines).decode().strip()

    async def say(self, line):
        self.writer.write((line.encode() if isinstance(line, str) else line) + b"\r\n")
        return await self.reply()
