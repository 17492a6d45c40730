"""A node's key pair, and a server's certificate."""

import ipaddress
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_public_key,
    load_ssh_private_key,
)

_VALID = timedelta(days=1825)


def new_node_key() -> bytes:
    key = ec.generate_private_key(ec.SECP384R1())
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())


def public_half(node_key: bytes) -> str:
    """In the form by which Flower knows a node."""
    public = load_ssh_private_key(node_key, password=None).public_key()
    return public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def new_certificate(host: str) -> tuple[bytes, bytes, bytes]:
    """An authority, a certificate for `host` and loopback, and that certificate's key.

    Each server has an authority of its own, whose key is thrown away. So no participant can pass
    for another, and there is no master key to guard.
    """
    signer, key = (ec.generate_private_key(ec.SECP384R1()) for _ in range(2))
    issuer = _name(f"Hedgerow authority {x509.random_serial_number():x}"[:64])

    def issue(
        name: x509.Name, public: ec.EllipticCurvePublicKey, *extensions: x509.ExtensionType
    ) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer, name, public, x509.random_serial_number(), now - timedelta(days=1), now + _VALID
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        )
        for extension in (*extensions, *identifiers):
            is_critical = isinstance(extension, x509.BasicConstraints)
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(signer, hashes.SHA384()).public_bytes(Encoding.PEM)

    signs_certificates = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        issue(issuer, signer.public_key(), x509.BasicConstraints(True, 0), signs_certificates),
        issue(
            _name("Hedgerow server"),
            key.public_key(),
            x509.SubjectAlternativeName({_subject(host), _subject("127.0.0.1")}),
            x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH]),
        ),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def read_public_keys(text: str) -> tuple[str, str | None]:
    """The public key in a site's .pub file, and its authority if it has one."""
    if "PRIVATE KEY" in text:
        raise ValueError("is a private key, which must stay at its site. Give its node.pub")
    blocks = {
        m[1]: m[0]
        for m in re.finditer(r"-----BEGIN ([A-Z ]+)-----.*?-----END \1-----", text, re.DOTALL)
    }
    try:
        key = load_pem_public_key(blocks["PUBLIC KEY"].encode())
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise ValueError("not an elliptic curve")
        authority = None
        if "CERTIFICATE" in blocks:
            certificate = x509.load_pem_x509_certificate(blocks["CERTIFICATE"].encode())
            authority = certificate.public_bytes(Encoding.PEM).decode()
    except (KeyError, ValueError) as error:
        raise ValueError("is not a node.pub from `hedgerow deploy keygen`") from error
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode(), authority


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _subject(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host))
    return x509.DNSName(host)
