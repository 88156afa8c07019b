PYTHON ?= python3
BIN := .venv/bin
# `make test-production` also runs the end-to-end tests on these.
NEWEST_PYTHON := 3.15
OLDER_KUBERNETES := 1.33
NEWEST := .venv/python-$(NEWEST_PYTHON)
APT_INSTALL := apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq
# Tests and benchmarks start many processes, and each would compile the project anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install browser image-tools demo test-fast test test-production test-versions lint bench soak docs verify-cloud

install: .venv/installed

.venv/installed: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --requirement requirements-dev.txt
	touch $@

$(NEWEST)/installed: .venv/installed
	"$$($(BIN)/python -m tests.production.tools python $(NEWEST_PYTHON))/python" -m venv $(NEWEST)
	$(NEWEST)/bin/pip install --quiet --no-deps --requirement requirements-dev.txt
	touch $@

# The Chromium on the PATH, else Debian's if we may install it, else Playwright's own.
browser: install
	@if command -v chromium >/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && grep -qsx ID=debian /etc/os-release; then $(APT_INSTALL) chromium; \
	else $(BIN)/playwright install --only-shell chromium; fi

# It always updates apt's lists, as the tests find Debian's mirror and Prometheus in them.
image-tools:
	@[ "$$(id -u)" = 0 ] || { echo "make test-production builds and runs the image: run it as root on Debian" >&2; exit 1; }
	$(APT_INSTALL) buildah bubblewrap mmdebstrap iproute2

demo: install
	@exec $(BIN)/python manage.py demo

test-fast: install
	$(BIN)/pytest --numprocesses 2 -m 'not (sandbox or slow or soak)'

# In the order of the folders. xdist would start last the files that have few tests, and those are the slowest.
test: install browser
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m 'not (slow or soak)'

test-production: image-tools install browser
	$(BIN)/pytest --numprocesses 2 --dist loadgroup tests/production
	$(BIN)/pytest --numprocesses 3 --dist loadfile -m 'slow and not soak'
	$(MAKE) test-versions

test-versions: $(NEWEST)/installed browser
	assets="$$($(BIN)/python -m tests.production.tools kubernetes $(OLDER_KUBERNETES))" && KUBEBUILDER_ASSETS="$$assets" \
	  $(NEWEST)/bin/pytest --numprocesses 3 --dist loadfile -m 'not (slow or soak)' tests/e2e tests/reconcilers/kube

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.triggers $(ARGS)

soak: install
	$(BIN)/python -m tests.faults.soak $(ARGS)

docs: install
	$(BIN)/python -m controlplane.reference > docs/reference.md
	$(BIN)/python -m controlplane.api_reference > docs/python-api.md
	$(BIN)/python -m dataplane.limits.table docs/limits.md

verify-cloud: install
	@exec $(BIN)/python -m tests.contract.verify --project="$(PROJECT)" $(ARGS)
