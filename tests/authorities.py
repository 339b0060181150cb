"""A timestamp authority made with `openssl ts`, served on 127.0.0.1."""

import subprocess

from servers.mocks import Answer, serve

CONFIG = """
[req]
distinguished_name = name
[name]
[root]
basicConstraints = critical, CA:true
keyUsage = critical, keyCertSign
[signer]
keyUsage = critical, digitalSignature
extendedKeyUsage = critical, timeStamping
[tsa]
default_tsa = stamps
[stamps]
serial = serial
signer_cert = signer.pem
signer_key = signer.private
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256, sha512
ess_cert_id_alg = sha256
"""


class Authority:
    def __init__(self, folder, name="Test authority"):
        self.folder, self.root = folder, folder / "root.pem"
        folder.mkdir(exist_ok=True)
        (folder / "tsa.cnf").write_text(CONFIG)
        (folder / "serial").write_text("01\n")
        request = "req -config tsa.cnf -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 36500"
        self.openssl(f"{request} -extensions root -keyout root.private -out root.pem -subj", "/CN=Test root")
        self.openssl(
            f"{request} -extensions signer -CA root.pem -CAkey root.private -keyout signer.private -out signer.pem",
            "-set_serial",
            "7",
            "-subj",
            f"/CN={name}",
        )

    def openssl(self, words, *more):
        return subprocess.run(["openssl", *words.split(), *more], cwd=self.folder, check=True, capture_output=True)

    def reply(self, request, options=""):
        (self.folder / "request").write_bytes(request)
        return self.openssl(f"ts -reply -config tsa.cnf -queryfile request {options}").stdout

    def serving(self, options=""):
        return serve(lambda call: Answer(self.reply(call.body, options)))
