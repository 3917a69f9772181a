PYTHON ?= python3
BIN := .venv/bin
K8S ?= 1.34.3
VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
WIRE ?= dra_driver/agent/kubelet/wire
DPU_WIRE ?= dra_driver/kinds/dpu/wire
OPTIONAL_FEATURES = DRAConsumableCapacity=true,DRADeviceTaints=true,DRAExtendedResource=true,ResourceHealthStatus=true
WITH_LAB = K8S=$(K8S) lab/lab install && PATH="$$(K8S=$(K8S) lab/lab path):$$PATH"

.PHONY: bench demo test lint crash-test crash-soak install-test contract-test chart-test cluster-test gates-test matrix protos
.PHONY: lab-test classic-test guest-test network-test kernel-test runtime-test scale slow-test kubernetes-upgrade-test release-upgrade-test generate version package release

demo: .venv/run ## The whole job on this machine: no cluster, no root
	@$(BIN)/dra-driver demo

test: .venv/dev ## Unit tests: no cluster, no root
	$(BIN)/pytest -q -n 4 --dist worksteal --timeout 240 tests/unit

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

contract-test: .venv/dev ## Against a real etcd and kube-apiserver on loopback
	$(WITH_LAB) $(BIN)/pytest -q -n 2 --dist loadfile --timeout 400 tests/contract

crash-test: .venv/dev ## The agent, killed at each file operation in turn
	$(BIN)/pytest -q -n 3 --timeout 400 tests/crash

crash-soak: .venv/dev ## 500 kills at random moments
	KILLS=500 $(BIN)/pytest -q -n 3 --tb=short tests/crash/test_random_kills.py

install-test: .venv/dev ## The built wheel and the git URL, installed outside the checkout
	$(BIN)/pytest -q tests/install

chart-test: .venv/dev
	$(WITH_LAB) sh -c 'helm lint --strict helm/* && $(BIN)/pytest -q tests/chart'

cluster-test: .venv/dev ## On a real cluster: see docs/dev/lab.md
	K8S=$(K8S) $(BIN)/pytest -q tests/cluster

lab-test: .venv/dev ## The same on the lab, with the quicker tests of real guests
	K8S=$(K8S) $(BIN)/pytest -q -m 'not (gates or slow or own_lab)' tests/cluster

classic-test: .venv/dev ## On the lab, with a Kubernetes that has no DRA
	K8S=1.29.4 $(BIN)/pytest -q -m 'classic and not slow' tests/cluster

# With taints on, the scheduler of 1.34 waits until it can list DeviceTaintRules, which are v1alpha3.
gates-test: .venv/dev ## On the lab, with DRA's optional features on
	GATES=$(OPTIONAL_FEATURES) RUNTIME_CONFIG=resource.k8s.io/v1alpha3=true \
		$(BIN)/pytest -q -m gates tests/cluster

guest-test: .venv/dev ## On the lab's emulated nodes: real guests, cgroups v2, USB and an IOMMU
	K8S=$(K8S) $(BIN)/pytest -q -m guest tests/cluster

network-test: .venv/dev ## The tap hook and helper on this machine's kernel. Needs root
	$(WITH_LAB) $(BIN)/pytest -q --timeout 240 tests/network

kernel-test: .venv/dev ## The tests of Domains' networks, on an emulated kernel that has WireGuard
	lab/lab kernel $(BIN)/pytest -q --timeout 600 tests/network/test_domain_*.py

runtime-test: .venv/dev ## The device hook under runc and crun, and the locked-memory hook. Needs root
	$(WITH_LAB) $(BIN)/pytest -q --timeout 240 tests/runtime

slow-test: .venv/dev ## On the lab: the cluster tests that CI has no time for
	K8S=$(K8S) $(BIN)/pytest -q -m 'slow and not guest' tests/cluster

kubernetes-upgrade-test: .venv/dev ## On the lab: from 1.33 without DRA to K8S, under running pods
	K8S=$(K8S) lab/lab install
	K8S=1.33.4 K8S_NEXT=$(K8S) $(BIN)/pytest -q -m own_lab tests/cluster/test_kubernetes_upgrade.py

release-upgrade-test: .venv/dev ## On the lab: from the last release, under running guests
	K8S=$(K8S) $(BIN)/pytest -q -m own_lab tests/cluster/test_release_upgrade.py

matrix: .venv/dev ## The cluster tests on every supported version, or on ROWS="1.32 1.34-no-cdi"
	$(BIN)/python -m tests.cluster.matrix $(ROWS)

generate: .venv/run ## Writes the files that follow from the config's models and the kinds' descriptions
	$(BIN)/python -m hack.generate

version:
	@echo $(VERSION)

package: ## The charts and install.yaml in dist/, naming the image that `release` pushes to REGISTRY
	$(if $(REGISTRY),,$(error set REGISTRY to where the image and the chart go))
	rm -rf build/chart && mkdir -p build && cp -r helm/dra-driver build/chart
	sed -i 's|^  repository: .*|  repository: $(REGISTRY)/dra-driver|' build/chart/values.yaml
	helm package build/chart --destination dist
	printf '%s\n' 'apiVersion: v1' 'kind: Namespace' 'metadata:' '  name: dra-driver' \
		'  labels: {pod-security.kubernetes.io/enforce: privileged} # for hostPath mounts' >dist/install.yaml
	helm template dra-driver build/chart --namespace dra-driver --kube-version 1.34.0 >>dist/install.yaml
	rm -rf build/clear-node && cp -r helm/clear-node build/clear-node
	sed -i 's|^image: .*|image: $(REGISTRY)/dra-driver:$(VERSION)|' build/clear-node/values.yaml
	helm package build/clear-node --destination dist

release: package
	docker buildx build --platform linux/amd64,linux/arm64 --push -t $(REGISTRY)/dra-driver:$(VERSION) .
	helm push dist/dra-driver-$(VERSION).tgz oci://$(REGISTRY)/charts
	helm push dist/clear-node-$(VERSION).tgz oci://$(REGISTRY)/charts

bench: .venv/dev ## The figures in docs/performance.md. ROWS="prepare idle" picks some
	@$(WITH_LAB) $(BIN)/python -m benchmarks $(ROWS)

scale: .venv/dev ## The large cluster's figures in docs/performance.md
	@$(WITH_LAB) $(BIN)/python -m benchmarks.scale
	@$(WITH_LAB) $(BIN)/python -m benchmarks.scale.views

protos: .venv/dev
	$(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=$(WIRE) --pyi_out=$(WIRE) protos/*.proto
	$(BIN)/python -m grpc_tools.protoc -Iprotos/dpu --python_out=$(DPU_WIRE) --pyi_out=$(DPU_WIRE) protos/dpu/*.proto

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/run: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -r requirements.txt -e .
	@touch $@

.venv/dev: requirements-dev.txt .venv/run
	$(BIN)/pip install -q -r requirements-dev.txt
	@touch $@
