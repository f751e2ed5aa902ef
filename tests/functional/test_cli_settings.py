"""Where the command finds its databases: local sockets, and Neutron's files."""

import time

import pytest
import trustme

from tests.functional.command import rwcache
from tests.functional.helpers import issue, listen, select, serve_tls, tls_server
from tests.support import until


@pytest.fixture
def lab(lab):
    lab.set_nb_cfg(5)
    lab.add_chassis("hv", nb_cfg=0, heartbeat=time.time() - 100)
    return lab


@pytest.fixture
def config(tmp_path):
    def write(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return f"--config-file={tmp_path / name}"

    return write


def test_the_local_sockets_are_the_default(lab):
    for side in ("sb", "nb"):
        listen(lab, f"punix:{lab.directory}/ovn{side}_db.sock", side)
        until((lab.directory / f"ovn{side}_db.sock").exists)
    here = {"OVN_RUNDIR": str(lab.directory)}
    assert "controller" in rwcache("agents", **here).stdout
    # A Southbound database that is named may belong to another deployment.
    assert "OVN_NB_DB" in rwcache("ping", "--sb", lab.sb, **here).stderr
    assert select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 0
    assert rwcache("ping", **here).stdout == "pinged: nb_cfg is 1\n"


def test_a_missing_local_socket_is_named(tmp_path):
    assert f"{tmp_path}/ovnsb_db.sock" in rwcache("agents", OVN_RUNDIR=str(tmp_path)).stderr


def test_later_files_override_earlier_ones_and_flags_override_both(lab, config):
    gone = f"unix:{lab.directory}/gone"
    first = config(
        "neutron.conf",
        f"[DEFAULT]\r\nagent_down_time = 1000\r\nstate_path = {lab.directory}\r\n"
        f"[ovn]\r\novn_sb_connection = {gone}\r\n",
    )
    second = config(
        "ml2 conf.ini",
        f'# OVN\n[OVN]\novn_sb_connection: "{gone}, unix:$state_path/sb.sock"\n'
        f"ovn_nb_connection={lab.nb}\novn_sb_private_key =\n",
    )
    assert rwcache(first, "agents", "--check", second, OVN_SB_DB=gone).returncode == 0
    assert rwcache("agents", "--check", first, second, "--down-after=75").returncode == 1
    assert "gone" in rwcache("agents", second, first).stderr
    assert rwcache("agents", first, "--sb", lab.sb).returncode == 0
    assert rwcache("ping", first, second).stdout == "pinged: nb_cfg is 1\n"


def test_neutrons_variables_override_its_files_and_count_only_beside_them(lab, config):
    gone = f"unix:{lab.directory}/gone"
    remotes = {"OS_OVN__OVN_SB_CONNECTION": lab.sb, "OS_OVN__OVN_NB_CONNECTION": lab.nb}
    empty, wrong = config("empty.ini", ""), config("a.ini", f"[ovn]\novn_sb_connection = {gone}\n")
    assert rwcache("ping", empty, **remotes).stdout == "pinged: nb_cfg is 1\n"
    patient = {**remotes, "OS_DEFAULT__AGENT_DOWN_TIME": "1000"}
    assert rwcache("agents", "--check", wrong, **patient).returncode == 0
    assert "gone" in rwcache("agents", wrong, "--sb", gone, **remotes).stderr
    assert "gone" in rwcache("agents", OVN_SB_DB=gone, **remotes).stderr


def test_neutrons_variables_name_tls_files(lab, config, tmp_path):
    remote, files, _ = tls_server(lab, tmp_path)
    variables = {f"OS_OVN__OVN_SB_{name.upper()}": str(path) for name, path in files.items()}
    flag = config("ml2_conf.ini", f"[ovn]\novn_sb_connection = {remote}\n")
    assert "controller" in rwcache("agents", flag, **variables).stdout


@pytest.mark.parametrize("text", ["", "[DEFAULT]\nagent_down_time = 75\n"])
def test_a_bad_variable_beside_a_good_file_is_named_in_one_line(config, text):
    done = rwcache("agents", config("good.ini", text), OS_DEFAULT__AGENT_DOWN_TIME="soon")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "'soon'" in line) == (2, True)
    assert "cannot use the variables $OS_DEFAULT__" in line


def test_tls_files(lab, config, tmp_path):
    remote, files, _ = tls_server(lab, tmp_path)
    lines = "".join(f"ovn_sb_{name} = {path}\n" for name, path in files.items())
    flag = config("ml2_conf.ini", f"[ovn]\novn_sb_connection = {remote}\n{lines}")
    assert "controller" in rwcache("agents", flag).stdout


@pytest.mark.parametrize(
    "options",
    [
        "--db={remote} --private-key={private_key} --certificate={certificate} --ca-cert={ca_cert}",
        " -vinfo --no-leader-only --db '{remote}' -p {private_key} -c{certificate} -C {ca_cert}",
    ],
)
def test_the_options_of_ovn_sbctl(lab, tmp_path, options):
    remote, files, _ = tls_server(lab, tmp_path)
    done = rwcache("agents", OVN_SBCTL_OPTIONS=options.format(remote=remote, **files))
    assert "controller" in done.stdout, done.stderr


def test_each_database_takes_its_files_from_its_own_variable(lab, tmp_path):
    variables = {}
    for side in ("sb", "nb"):
        authority, name = trustme.CA(), side.upper()
        variables[f"OVN_{name}_DB"] = serve_tls(lab, issue(authority, tmp_path, f"{side}-s"), side)
        files = issue(authority, tmp_path, f"{side}-client").values()
        variables[f"OVN_{name}CTL_OPTIONS"] = "-p {} -c {} -C {}".format(*files)
    assert rwcache("ping", **variables).stdout == "pinged: nb_cfg is 1\n"


@pytest.mark.parametrize("options", ["-p", "--db='unix:x", "--c=ambiguous"])
def test_a_bad_variable_is_named_in_one_line(options):
    done = rwcache("agents", OVN_SBCTL_OPTIONS=options)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "$OVN_SBCTL_OPTIONS" in line) == (2, True)


def test_the_northbound_tls_files_serve_if_only_that_side_has_tls(lab, config, tmp_path):
    remote, files, _ = tls_server(lab, tmp_path)
    lines = "".join(f"ovn_nb_{name} = {path}\n" for name, path in files.items())
    remotes = f"ovn_sb_connection = {lab.sb}\novn_nb_connection = {remote}\n"
    done = rwcache("ping", config("ml2_conf.ini", f"[ovn]\n{remotes}{lines}"))
    # That server has the Southbound database, which the command can learn only through TLS.
    assert "not OVN_Northbound" in done.stderr


def test_each_database_uses_its_own_tls_files(lab, config, tmp_path):
    lines = ["[ovn]"]
    for side in ("sb", "nb"):
        authority = trustme.CA()
        remote = serve_tls(lab, issue(authority, tmp_path, f"{side}-server"), side)
        lines.append(f"ovn_{side}_connection = {remote}")
        files = issue(authority, tmp_path, f"{side}-client")
        lines += [f"ovn_{side}_{name} = {path}" for name, path in files.items()]
    flag = config("ml2_conf.ini", "\n".join(lines))
    done = rwcache("check", "--down-after=1000", flag)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "northd_behind=0" in done.stdout


def test_folders_are_read_as_neutron_reads_them(lab, config, tmp_path):
    def is_alive(*flags):
        done = rwcache("agents", "--check", *flags)
        assert done.returncode in (0, 1), done.stderr
        return done.returncode == 0

    for folder in ("neutron.conf.d", "other"):
        (tmp_path / folder).mkdir()
    main = config("neutron.conf", f"[ovn]\novn_sb_connection = {lab.sb}\n")
    config("neutron.conf.d/10-short.conf", "[DEFAULT]\nagent_down_time = 10\n")
    config("neutron.conf.d/20-long.conf", "[DEFAULT]\nagent_down_time = 1000\n")
    config("neutron.conf.d/30-short.conf.bak", "[DEFAULT]\nagent_down_time = 10\n")
    short = config("other/short.conf", "[DEFAULT]\nagent_down_time = 10\n")
    beside = f"--config-dir={tmp_path}/neutron.conf.d/"
    assert is_alive(main)
    assert is_alive(beside)
    assert not is_alive(main, f"--config-dir={tmp_path}/other")
    assert (is_alive(main, short, beside), is_alive(main, beside, short)) == (True, False)
    done = rwcache("agents", main, f"--config-dir={tmp_path}/gone")
    assert (done.returncode, f"config folder {tmp_path}/gone:" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[ovn\n", "bad.ini:1,"),
        (b"\xff\xfe[\0o\0", "decode"),
        ("[DEFAULT]\nagent_down_time = soon\n", "agent_down_time"),
        ("[DEFAULT]\nagent_down_time = 0\n", "agent_down_time"),
        ("[ovn]\novn_sb_connection = unix:$nowhere/sb.sock\n", "nowhere"),
        ("[ovn]\novn_sb_connection = $ovn_sb_connection\n", "recursion"),
        ("x" * 100_000, "bad.ini:1,"),
        (None, "find"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_named_in_one_line(config, tmp_path, text, cause):
    bad = config("bad.ini", text) if text else f"--config-file={tmp_path}/bad.ini"
    done = rwcache("agents", config("first.ini", "[ovn]\n"), bad, config("last.ini", "[ovn]\n"))
    (line,) = done.stderr.splitlines()
    assert (done.returncode, len(line) < 1000) == (2, True)
    assert f"config file {tmp_path}/bad.ini:" in line
    assert cause in line


def test_files_without_a_connection_do_not_lead_to_the_local_socket(config):
    done = rwcache("agents", config("neutron.conf", "[DEFAULT]\nagent_down_time = 75\n"))
    assert "no ovn_sb_connection" in done.stderr
    assert "neutron.conf" in done.stderr
