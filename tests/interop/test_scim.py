"""The public compliance tester scim2-tester, against what `provider scim` turns on."""

import gc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import httpx2
from scim2_client.engines.httpx2 import SyncSCIMClient
from scim2_tester import Status, check_server

from harness import PATIENCE_SECONDS
from teams import handoff_flags

KINDS = ["User", "Group"]
TAGS = ["crud:create", "crud:read", "crud:update", "crud:delete", "patch:add", "patch:remove", "patch:replace"]
# valetkey answers a change only when no node can have a stale copy, so the checks are shared out among runs that wait
# together.
PARTS = [{"exclude_tags": set(TAGS)}]
PARTS += [{"resource_types": [kind], "include_tags": {tag}} for kind, tag in product(KINDS, TAGS)]
PASSED = {Status.SUCCESS, Status.COMPLIANT, Status.ACCEPTABLE}


def test_the_compliance_tester_finds_no_fault(valetkey, tmp_path, request):
    # The tester's models parse their own source. In Python 3.11 that fails if a collection switches threads.
    gc.disable()
    request.addfinalizer(gc.enable)
    valetkey.cli("provider", "add", "corp", *handoff_flags(tmp_path))
    scim = valetkey.cli("provider", "scim", "corp")
    headers = {"Authorization": f"Bearer {scim['secret']}"}

    def run(seed, part):
        with httpx2.Client(base_url=scim["url"], headers=headers, timeout=PATIENCE_SECONDS, trust_env=False) as http:
            results = check_server(SyncSCIMClient(http), seed=seed, **part)
        return [result for result in results if not (result.reason or "").startswith("Skipped due to tag")]

    with ThreadPoolExecutor(len(PARTS)) as pool:
        parts = list(pool.map(run, range(len(PARTS)), PARTS))
    results = [result for part in parts for result in part]

    print(dict(Counter(result.status.name for result in results)))
    for result in results:
        if result.status not in PASSED:
            print(result.status.name, result.resource_type, result.title, result.reason, result.data)
    assert [result for result in results if result.status in (Status.ERROR, Status.CRITICAL)] == []

    # The tester leaves out whatever discovery does not offer, so a run that did nothing would have no errors either.
    for options, part in zip(PARTS, parts, strict=True):
        assert any(result.status in PASSED for result in part), options
    assert sum(result.status in PASSED for result in results) >= 110
