"""Keys files. The secret of the key NAME is NAME-secret."""


def key_table(name, role="caller", bandits="*", secret=None):
    return f"[keys.{name}]\nsecret = '{secret or f'{name}-secret'}'\nrole = {role!r}\nbandits = {bandits!r}\n"


def bearer(name):
    return {"authorization": f"Bearer {name}-secret"}


def mount(folder, text):
    """Writes folder/keys.toml as Kubernetes does a Secret's file: by swapping a link that the path goes through."""
    version = folder / f"..{len(list(folder.glob('..*')))}"
    version.mkdir(parents=True)
    (version / "keys.toml").write_text(text)
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")
    if not (path := folder / "keys.toml").is_symlink():
        path.symlink_to("..data/keys.toml")
    return path
