"""A QUIC and TLS server, and a client that checks every byte. The applications are made up.

python -m demos.steering_transfers serve FOLDER ADDRESS
python -m demos.steering_transfers fetch FOLDER ADDRESS PROTOCOL:KIND:SEED:SECONDS:NAME...
"""

import asyncio
import contextlib
import ipaddress
import random
import ssl
import sys
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from aioquic.asyncio import connect, serve
from aioquic.quic.configuration import QuicConfiguration
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PORT = 443
NAMES = {"bulk": "bulk.example", "chat": "chat.example"}
_PEM = "server.pem"
_ALPN = ["demo"]
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def _exchanges(kind: str, seed: str, seconds: str) -> Iterator[tuple[bytes, bytes, float]]:
    """Yield each request, its reply and the pause after it. Both ends work out the same."""
    rng, left = random.Random(f"{kind} {seed}"), float(seconds)
    pace, reply = rng.uniform(0.1, 0.3), rng.uniform(*(1e4, 4e4) if kind == "bulk" else (100, 300))
    while left > 0:
        left -= (pause := pace * rng.uniform(0.5, 1.5))
        request = rng.randbytes(rng.randint(40, 200))
        yield request, rng.randbytes(int(reply * rng.uniform(0.5, 1.5))), pause


def _write_certificate(path: Path, address: str) -> None:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=steering demo"), timedelta(days=1)
    names = [*map(x509.DNSName, NAMES.values()), x509.IPAddress(ipaddress.ip_address(address))]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    secret = key.private_bytes(pem, form, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer):
        for request, reply, _ in _exchanges(*(await reader.readline()).decode().split()):
            if await reader.readexactly(len(request)) != request:
                return
            writer.write(reply)


async def _serve(pem: Path, address: str) -> None:
    _write_certificate(pem, address)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pem)
    quic = QuicConfiguration(is_client=False, alpn_protocols=_ALPN)
    quic.load_cert_chain(pem)
    answers = []

    def on_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers.append(asyncio.create_task(_answer(reader, writer)))

    await serve(address, PORT, configuration=quic, stream_handler=on_stream)
    server = await asyncio.start_server(_answer, address, PORT, ssl=tls)
    print("ready", flush=True)
    await server.serve_forever()


@contextlib.asynccontextmanager
async def _connect(protocol: str, pem: Path, address: str, name: str) -> AsyncIterator[Streams]:
    """A client that is given the server's address for its name sends no name at all."""
    if protocol == "tls":
        tls = ssl.create_default_context(cafile=pem)
        yield await asyncio.open_connection(address, PORT, ssl=tls, server_hostname=name)
    else:
        quic = QuicConfiguration(alpn_protocols=_ALPN, server_name=name, cafile=str(pem))
        async with connect(address, PORT, configuration=quic) as connection:
            yield await connection.create_stream()


async def _fetch(pem: Path, address: str, transfer: str, wait: float) -> None:
    protocol, *order, name = transfer.split(":")
    await asyncio.sleep(wait)
    async with _connect(protocol, pem, address, name or address) as (reader, writer):
        writer.write(f"{' '.join(order)}\n".encode())
        for request, reply, pause in _exchanges(*order):
            writer.write(request)
            if await asyncio.wait_for(reader.readexactly(len(reply)), 20) != reply:
                raise ValueError(f"{transfer}: a reply arrived changed")
            await asyncio.sleep(pause)
        writer.close()


async def _fetch_all(pem: Path, address: str, transfers: list[str]) -> None:
    await asyncio.gather(*(_fetch(pem, address, t, n / 7) for n, t in enumerate(transfers)))


if __name__ == "__main__":
    action, folder, address, *transfers = sys.argv[1:]
    pem = Path(folder) / _PEM
    asyncio.run(_serve(pem, address) if action == "serve" else _fetch_all(pem, address, transfers))
