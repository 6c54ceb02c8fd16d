"""A typed client for the REST API.

with Client("http://127.0.0.1:8400") as client:
    build = client.wait(client.submit_config(load_config(Path("model.yaml"))).id)
    client.download(build.id, Path("out"))
"""

from packhouse.client._builds import Client
from packhouse.client._session import RequestError, address

__all__ = ["Client", "RequestError", "address"]
