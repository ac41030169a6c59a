CREATE TABLE stepwell_audit (
	id TEXT NOT NULL,
	seq BIGINT NOT NULL,
	at DATETIME NOT NULL,
	namespace TEXT NOT NULL,
	action TEXT NOT NULL,
	actor TEXT,
	tenant TEXT,
	user_id TEXT,
	run_id TEXT,
	root_id TEXT,
	agent TEXT,
	subject TEXT,
	tool TEXT,
	input TEXT,
	details TEXT,
	PRIMARY KEY (id)
);

CREATE TABLE stepwell_blobs (
	blob TEXT NOT NULL,
	piece INTEGER NOT NULL,
	data BLOB NOT NULL,
	PRIMARY KEY (blob, piece)
);

CREATE TABLE stepwell_costs (
	run_id TEXT,
	ended_at DATETIME NOT NULL,
	day DATE NOT NULL,
	namespace TEXT NOT NULL,
	tenant TEXT NOT NULL,
	agent TEXT NOT NULL,
	model TEXT NOT NULL,
	tool TEXT NOT NULL,
	user_id TEXT NOT NULL,
	batch TEXT NOT NULL,
	cost_micros BIGINT NOT NULL,
	unconfirmed_micros BIGINT NOT NULL,
	input_tokens BIGINT NOT NULL,
	output_tokens BIGINT NOT NULL,
	cache_read_tokens BIGINT NOT NULL,
	cache_write_tokens BIGINT NOT NULL,
	long_cache_write_tokens BIGINT NOT NULL,
	runs SMALLINT NOT NULL,
	runs_by_model SMALLINT NOT NULL,
	runs_by_tool SMALLINT NOT NULL
);

CREATE TABLE stepwell_daily_costs (
	namespace TEXT NOT NULL,
	day DATE NOT NULL,
	tenant TEXT NOT NULL,
	agent TEXT NOT NULL,
	model TEXT NOT NULL,
	tool TEXT NOT NULL,
	cost_micros BIGINT NOT NULL,
	unconfirmed_micros BIGINT NOT NULL,
	input_tokens BIGINT NOT NULL,
	output_tokens BIGINT NOT NULL,
	cache_read_tokens BIGINT NOT NULL,
	cache_write_tokens BIGINT NOT NULL,
	long_cache_write_tokens BIGINT NOT NULL,
	runs BIGINT NOT NULL,
	runs_by_model BIGINT NOT NULL,
	runs_by_tool BIGINT NOT NULL,
	cost_rows BIGINT NOT NULL,
	PRIMARY KEY (namespace, day, tenant, agent, model, tool)
);

CREATE TABLE stepwell_files (
	root_id TEXT NOT NULL,
	id TEXT NOT NULL,
	blob TEXT NOT NULL,
	info TEXT NOT NULL,
	url TEXT,
	PRIMARY KEY (root_id, id)
);

CREATE TABLE stepwell_identity (
	id TEXT NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE stepwell_records (
	run_id TEXT NOT NULL,
	part INTEGER NOT NULL,
	head TEXT,
	outcome TEXT,
	input TEXT,
	fields TEXT,
	events TEXT,
	messages TEXT,
	PRIMARY KEY (run_id, part)
);

CREATE TABLE stepwell_runs (
	number INTEGER NOT NULL,
	id TEXT NOT NULL,
	namespace TEXT NOT NULL,
	root_id TEXT NOT NULL,
	agent TEXT NOT NULL,
	status TEXT NOT NULL,
	seq BIGINT NOT NULL,
	revision BIGINT NOT NULL,
	created_at DATETIME NOT NULL,
	ended_at DATETIME NOT NULL,
	parent_id TEXT,
	error_code TEXT,
	tenant TEXT,
	user_id TEXT,
	session_id TEXT,
	batch TEXT,
	schedule TEXT,
	resumed_from TEXT,
	resumed_as TEXT,
	forked_from TEXT,
	cost_micros BIGINT NOT NULL,
	unconfirmed_micros BIGINT NOT NULL,
	input_tokens BIGINT NOT NULL,
	output_tokens BIGINT NOT NULL,
	cache_read_tokens BIGINT NOT NULL,
	cache_write_tokens BIGINT NOT NULL,
	long_cache_write_tokens BIGINT NOT NULL,
	words TEXT NOT NULL,
	PRIMARY KEY (number)
);

CREATE VIRTUAL TABLE stepwell_search USING fts5(
        words, content=stepwell_runs, content_rowid=number, tokenize=ascii, detail=none);

CREATE TABLE stepwell_tags (
	run_id TEXT NOT NULL,
	name TEXT NOT NULL,
	value TEXT NOT NULL,
	namespace TEXT NOT NULL,
	seq BIGINT NOT NULL,
	ended_at DATETIME NOT NULL,
	PRIMARY KEY (run_id, name)
);

CREATE TABLE stepwell_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT stepwell_version_pkc PRIMARY KEY (version_num)
);

CREATE INDEX stepwell_audit_by_action ON stepwell_audit (namespace, action, seq) WHERE action IS NOT NULL;

CREATE INDEX stepwell_audit_by_actor ON stepwell_audit (namespace, actor, seq) WHERE actor IS NOT NULL;

CREATE INDEX stepwell_audit_by_root_id ON stepwell_audit (namespace, root_id, seq) WHERE root_id IS NOT NULL;

CREATE INDEX stepwell_audit_by_run_id ON stepwell_audit (namespace, run_id, seq) WHERE run_id IS NOT NULL;

CREATE INDEX stepwell_audit_by_seq ON stepwell_audit (namespace, seq);

CREATE INDEX stepwell_audit_by_subject ON stepwell_audit (namespace, subject, seq) WHERE subject IS NOT NULL;

CREATE INDEX stepwell_audit_by_tenant ON stepwell_audit (namespace, tenant, seq) WHERE tenant IS NOT NULL;

CREATE INDEX stepwell_audit_by_time ON stepwell_audit (namespace, at);

CREATE INDEX stepwell_audit_by_tool ON stepwell_audit (namespace, tool, seq) WHERE tool IS NOT NULL;

CREATE INDEX stepwell_audit_by_user_id ON stepwell_audit (namespace, user_id, seq) WHERE user_id IS NOT NULL;

CREATE INDEX stepwell_costs_by_end ON stepwell_costs (namespace, ended_at);

CREATE INDEX stepwell_costs_by_run ON stepwell_costs (run_id);

CREATE INDEX stepwell_costs_by_tenant ON stepwell_costs (namespace, tenant, ended_at);

CREATE INDEX stepwell_files_by_blob ON stepwell_files (blob);

CREATE INDEX stepwell_runs_by_agent ON stepwell_runs (namespace, agent, seq);

CREATE INDEX stepwell_runs_by_batch ON stepwell_runs (namespace, batch, seq) WHERE batch IS NOT NULL;

CREATE INDEX stepwell_runs_by_creation ON stepwell_runs (namespace, created_at, seq);

CREATE INDEX stepwell_runs_by_end ON stepwell_runs (namespace, ended_at, id) WHERE parent_id IS NULL;

CREATE INDEX stepwell_runs_by_error_code ON stepwell_runs (namespace, error_code, seq) WHERE error_code IS NOT NULL;

CREATE INDEX stepwell_runs_by_forked_from ON stepwell_runs (namespace, forked_from, seq) WHERE forked_from IS NOT NULL;

CREATE UNIQUE INDEX stepwell_runs_by_id ON stepwell_runs (id);

CREATE INDEX stepwell_runs_by_root ON stepwell_runs (root_id) WHERE parent_id IS NOT NULL;

CREATE INDEX stepwell_runs_by_seq ON stepwell_runs (namespace, seq);

CREATE INDEX stepwell_runs_by_session_id ON stepwell_runs (namespace, session_id, seq) WHERE session_id IS NOT NULL;

CREATE INDEX stepwell_runs_by_status ON stepwell_runs (namespace, status, seq);

CREATE INDEX stepwell_runs_by_tenant ON stepwell_runs (namespace, tenant, seq) WHERE tenant IS NOT NULL;

CREATE INDEX stepwell_runs_by_user_id ON stepwell_runs (namespace, user_id, seq) WHERE user_id IS NOT NULL;

CREATE TRIGGER stepwell_search_delete AFTER DELETE ON stepwell_runs BEGIN
        INSERT INTO stepwell_search (stepwell_search, rowid, words)
        VALUES ('delete', old.number, old.words); END;

CREATE TRIGGER stepwell_search_insert AFTER INSERT ON stepwell_runs BEGIN
        INSERT INTO stepwell_search (rowid, words) VALUES (new.number, new.words); END;

CREATE INDEX stepwell_tags_by_value ON stepwell_tags (namespace, name, value, seq);
