"""A rendered Deployment's container as a local process, with this module in the kubelet's place."""

import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from support.programs import require
from support.servers import Server, clean_environment


def loopbacks():
    """This machine's, as a URL has them."""
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return ["127.0.0.1"]
    return ["127.0.0.1", "[::1]"]


def project(folder, files):
    """Writes a Secret's volume as the kubelet does: each file is a link through `..data`, which is swapped whole."""
    version = folder / f"..{secrets.token_hex(4)}"
    version.mkdir(parents=True)
    (folder / "..data_tmp").symlink_to(version.name)
    for name, text in files.items():
        (version / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..data_tmp").replace(folder / "..data")


class Pod(Server):
    """`root` stands for the container's `/`. `sources` has the data of Secrets and ConfigMaps, by kind and name."""

    def __init__(self, deployment, root, sources, image_env):
        super().__init__([], root)
        self.spec = deployment["spec"]["template"]["spec"]
        (self.container,) = self.spec["containers"]
        self._ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        self.url = f"http://127.0.0.1:{self._ports['http']}"
        self.env = clean_environment(image_env | {"TMPDIR": str(root / "tmp")})
        self._mount(sources)
        for variable in self.container["env"]:
            if (reference := variable.get("valueFrom", {}).get("secretKeyRef")) is None:
                value = variable["value"]
                self.env[variable["name"]] = f"{root}{value}" if value.startswith("/") else value
            elif reference["key"] in (data := sources["Secret", reference["name"]]) or not reference.get("optional"):
                self.env[variable["name"]] = data[reference["key"]]

    def _mount(self, sources):
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            assert "subPath" not in mount
            folder, volume = self.folder / mount["mountPath"].lstrip("/"), volumes[mount["name"]]
            folder.mkdir(parents=True)
            if "secret" in volume:
                project(folder, sources["Secret", volume["secret"]["secretName"]])
            elif "configMap" in volume:
                project(folder, sources["ConfigMap", volume["configMap"]["name"]])

    def launch(self):
        program, *arguments = self.container["command"] + self.container["args"]
        command = [Path(sys.executable).with_name(program), *arguments]
        if os.geteuid() == 0:  # Without its capabilities, root is bound by permissions as the image's user is.
            command = [require("setpriv", "apt-get install util-linux"), "--bounding-set=-all", *command]
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdout=log, stderr=log, start_new_session=True
            )
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        return self

    def probe(self, kind, host="127.0.0.1"):
        """The status, or None if nothing listens."""
        target = self.container[f"{kind}Probe"]["httpGet"]
        try:
            return self.http.get(f"http://{host}:{self._ports[target['port']]}{target['path']}").status_code
        except httpx.TransportError:
            return None

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        return self.probe("startup") == 200
