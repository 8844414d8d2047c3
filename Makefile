# `make help` lists the targets. Tools are fetched into .tools/ when a target first needs them.

SHELL := bash

# One feature set for every local target, so that each reuses the others' compiled dependencies.
CARGO_FLAGS := --locked --no-default-features --features full
$(if $(filter simulate,$(MAKECMDGOALS)),$(if $(filter-out duckdb clickhouse postgres iceberg,$(WAREHOUSE)),$(error WAREHOUSE is duckdb, clickhouse, postgres or iceberg)))
EVENT ?= events/01-account-created.json
# Variables that the caller has set win over those of the stand-ins.
WITH_SERVICES = given=$$(export -p) && set -a && . .tools/services.env && set +a && eval "$$given" &&

export DUCKDB_LIB_DIR := $(CURDIR)/.tools/duckdb
export AWS_EC2_METADATA_DISABLED := true
export SAM_CLI_TELEMETRY := 0
# Most tests wait for a service, so one thread a core would leave cores idle.
export RUST_TEST_THREADS ?= $(shell echo $$((3 * $$(getconf _NPROCESSORS_ONLN))))

.PHONY: check deploy-files dist packages check-deploy-tools check-trino simulate soak services services-stop certify
.PHONY: build demo test lint lint-rust lint-python invoke package configure check-template prepare help

build: prepare ## Build both binaries into target/release
	cargo build --release $(CARGO_FLAGS)

demo: prepare ## Apply the sample events to a DuckDB file and print the tables
	cargo build $(CARGO_FLAGS) --bin dynamerge
	@scripts/demo

# The caller's variables are restored after the stand-ins' are read, so the caller's win.
test: prepare check-template services ## Run every test
	@scripts/tool dbt
	@scripts/tool readers
	$(WITH_SERVICES) cargo test $(CARGO_FLAGS)

# Only PostgreSQL's variables are set, so a test that needs another service fails until it is listed.
check: CHECK = set -a && . .tools/run/postgres/variables.env && cargo test $(CARGO_FLAGS)
check: lint ## Run the lints, and the tests that need no service but DuckDB and PostgreSQL
	@scripts/services start postgres
	$(CHECK) --lib -- --skip=tests::clickhouse --skip=simulator::clickhouse --skip=iceberg::re \
		$(addprefix --skip=on_,bigquery clickhouse motherduck pgbouncer s3_tables snowflake synapse)
	$(CHECK) --test main -- $$(sed -e '/^#/d' -e 's/^/--skip=/' tests/need-services.txt)

soak: prepare services ## Run 25 writers with kills and dropped connections; SEED=... repeats a history
	$(WITH_SERVICES) cargo test $(CARGO_FLAGS) --test main soak:: -- --include-ignored --nocapture --test-threads 1

simulate: SERVER = $(filter-out duckdb iceberg,$(WAREHOUSE))
simulate: prepare ## Run the simulator on SEEDS=COUNT|START..END, for WAREHOUSE=duckdb|clickhouse|postgres|iceberg
	$(if $(SERVER),@scripts/services start $(SERVER))
	$(if $(SERVER),$(WITH_SERVICES)) DYNAMERGE_TEST_SEEDS=$(SEEDS) cargo test $(CARGO_FLAGS) --lib \
		--config profile.dev.package.dynamerge.opt-level=2 -- --nocapture --exact tests::simulator::$(or $(WAREHOUSE),duckdb)

services: ## Install and start the tests' stand-ins, and write .tools/services.env
	@scripts/services start

services-stop: ## Stop the stand-ins
	@scripts/services stop

certify: SUITE = cargo test $(CARGO_FLAGS) --lib ::on_$(WAREHOUSE)
certify: prepare ## Run the conformance suite on your own WAREHOUSE=..., or on ClickHouse's ENGINE=24.8|25.8
ifdef ENGINE
	@[ "$(WAREHOUSE)" = clickhouse ] && [ -f scripts/requirements/clickhouse-$(ENGINE).txt ] || \
		{ echo "error: ENGINE is 24.8 or 25.8, with WAREHOUSE=clickhouse." >&2; exit 2; }
	@scripts/tool clickhouse-$(ENGINE)
	.tools/clickhouse-$(ENGINE)/bin/python -m testbed.old_clickhouse $(SUITE)
else
	@case "$(WAREHOUSE)" in \
		duckdb) ;; \
		clickhouse | snowflake | bigquery | synapse | postgres) \
			url=DYNAMERGE_TEST_$$(tr a-z A-Z <<<"$(WAREHOUSE)"); \
			for name in $$url $${url}_SECRET; do \
				[ -n "$${!name+set}" ] || { echo "error: Set $$name. See docs/testing.md." >&2; exit 2; }; \
			done ;; \
		*) echo "error: WAREHOUSE is duckdb, clickhouse, snowflake, bigquery, synapse or postgres." >&2; exit 2 ;; \
	esac
	$(SUITE)
endif

check-trino: prepare ## Have Trino read Iceberg tables, run their views and compact them; needs micromamba
	@scripts/tool ministack
	[ -d .tools/trino/opt ] || micromamba create -q -y -p "$(CURDIR)/.tools/trino" -c conda-forge trino-server=434
	.tools/ministack/bin/python -m testbed.trino .tools/trino \
		cargo test $(CARGO_FLAGS) --lib -- --ignored iceberg::trino

bench: prepare services ## Run the benchmarks on Linux, or ONLY=name,...
	@scripts/tool bench
	cargo build --release $(CARGO_FLAGS) --features bench
	@.tools/bench/bin/python -m bench --only "$(ONLY)"

lint: lint-python lint-rust ## Check formatting, lints and types

lint-rust: prepare
	cargo fmt --check
	cargo clippy $(CARGO_FLAGS) --features bench --all-targets -- -D warnings

lint-python:
	@scripts/tool lint
	git ls-files -z '*.py' | xargs -0 .tools/lint/bin/ruff check
	git ls-files -z '*.py' | xargs -0 .tools/lint/bin/ruff format --check
	git ls-files -z '*.py' | xargs -0 .tools/lint/bin/mypy

invoke: prepare ## Send EVENT=FILE to the function, run locally
	cargo build $(CARGO_FLAGS) --bins
	@scripts/invoke "$(EVENT)"

package: ## Build the function's zip into dist/, for WAREHOUSE=... ARCH=x86_64|arm64
	@scripts/package "$(WAREHOUSE)" "$(ARCH)"

packages: ## Build every function zip into dist/, for ARCH=...
	@for warehouse in duckdb remote clickhouse snowflake bigquery synapse postgres iceberg; do \
		scripts/package $$warehouse "$(ARCH)" || exit; \
	done

dist: build packages ## Build those, and the command's archive and Python wheel
	@scripts/dist "$(ARCH)"

deploy-files: prepare ## Write template.yaml and the Terraform settings from src/deploy/description.yaml
	DYNAMERGE_TEST_REWRITE=1 cargo test $(CARGO_FLAGS) --lib deploy::files

configure: ## Choose what `sam build` packages: WAREHOUSE=... ARCH=x86_64|arm64
	@scripts/configure "$(WAREHOUSE)" "$(ARCH)"

check-template: ## Translate and lint the SAM template, and check its safety settings
	@scripts/tool template
	.tools/template/bin/python scripts/check_template.py

check-deploy-tools: prepare check-template ## Check the Terraform module, the CDK example and the workflows; needs micromamba
	cargo build $(CARGO_FLAGS) --bin dynamerge
	@scripts/check-deploy-tools

prepare:
	@scripts/prepare

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-20s%s\n", $$1, $$2 }' Makefile
