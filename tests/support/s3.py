"""A stand-in for Amazon S3 on a real socket."""

import logging

import pytest


@pytest.fixture(scope="session")
def s3():
    """A client of the stand-in. Its libraries take long to import, so only the tests that ask for it load them."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield boto3.client("s3", endpoint_url="http://{}:{}".format(*server.get_host_and_port()))
    server.stop()
