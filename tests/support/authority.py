"""A real RFC 3161 authority: `openssl ts`, with a root of its own, behind a local HTTP server."""

import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from asn1crypto import parser

from tests.support.cli import missing

GRANTED = bytes.fromhex("3003020100")
CONFIG = """
[req]
distinguished_name = names
[names]
[root]
basicConstraints = critical, CA:true
keyUsage = critical, keyCertSign
[signer]
extendedKeyUsage = critical, timeStamping
[server]
extendedKeyUsage = critical, serverAuth
[lax]
extendedKeyUsage = timeStamping
[leaf]
basicConstraints = CA:false
[tsa]
default_tsa = stamping
[stamping]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
accuracy = secs:1
ess_cert_id_alg = sha256
"""


class Authority:
    def __init__(self, folder):
        if not shutil.which("openssl"):
            missing("openssl")
        self.folder = Path(folder).absolute()
        self.root = self.folder / "root.pem"
        self.folder.mkdir(exist_ok=True)
        self.answer = self.reply
        (self.folder / "openssl.cnf").write_text(CONFIG)
        (self.folder / "serial").write_text("01")
        self.issue("root", "root")
        self.issue("signer", "signer", by="root")

    def issue(self, name, profile, by=None, key="ec -pkeyopt ec_paramgen_curve:P-256"):
        new = f"req -x509 -config openssl.cnf -newkey {key} -nodes -days 30 -subj /CN={name}"
        issuer = f"-CA {by}.pem -CAkey {by}.key" if by else ""
        self._openssl(f"{new} -extensions {profile} -keyout {name}.key -out {name}.pem {issuer}")

    def reply(self, query, options=""):
        (self.folder / "query.tsq").write_bytes(query)
        return self._openssl(f"ts -reply -config openssl.cnf -queryfile query.tsq {options}")

    def signed_by(self, name, info, options="", kind="id-smime-ct-TSTInfo"):
        """A reply around this TSTInfo. Unlike `openssl ts`, it signs with any key, in any way."""
        (self.folder / "info.der").write_bytes(info)
        signing = "cms -sign -binary -nodetach -in info.der -outform DER -md sha384"
        typed = f"-econtent_type {kind}"
        token = self._openssl(f"{signing} {typed} -signer {name}.pem -inkey {name}.key {options}")
        return parser.emit(0, 1, 16, GRANTED + token)

    def _openssl(self, words):
        command = ["openssl", *words.split()]
        return subprocess.run(command, cwd=self.folder, capture_output=True, check=True).stdout

    def __enter__(self):
        authority = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                assert self.headers["Content-Type"] == "application/timestamp-query"
                authority.login = self.headers["Authorization"]
                body = authority.answer(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200 if body else 503)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
