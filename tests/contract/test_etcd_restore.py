"""etcd goes back 600 writes under a running agent and controller."""

from dra_driver.kube.resources import CLAIM_TEMPLATES, DOMAINS, SLICES
from dra_driver.testing.node import wait_for
from tests.contract.real_server import RealServer
from tests.support.members import start_controller
from tests.unit.test_domain_files import read


def test_everything_is_current_after_a_restore(make_rig, tmp_path):
    def set_version(version):
        server.client.patch(DOMAINS, domain, {"spec": {"settings": {"v": version}}})

    with RealServer(tmp_path) as server:
        rig = make_rig(api := server.client)
        domain, claim = rig.domain(settings={"v": "backed up"}), rig.domain_claim()
        server.back_up()
        rig.run()
        start_controller(rig)
        directory = rig.run_claim(claim).mounted("/run/domains/lab")
        for number in range(600):
            set_version(f"lost {number}")
        wait_for("the last edit", lambda: read(directory) == {"v": "lost 599"})
        published = wait_for("the slices", rig.published)

        server.restore()

        set_version("restored")
        for api_slice in api.slices(rig.name):
            api.delete(SLICES, api_slice)
        rig.domain("new", claimTemplate={"name": "new"})
        new_directory = rig.run_claim(rig.domain_claim()).mounted("/run/domains/lab")
        assert read(new_directory) == {"v": "restored"}
        wait_for("the old claim's files", lambda: read(directory) == {"v": "restored"}, 120)
        wait_for("the slices again", lambda: rig.published() == published, 120)
        wait_for("the template", lambda: api.items(CLAIM_TEMPLATES, rig.namespace), 120)
        assert "the API server has gone back" in rig.agent.log
