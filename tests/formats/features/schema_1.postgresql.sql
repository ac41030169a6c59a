CREATE SEQUENCE stepwell_runs_number_seq;

CREATE TABLE stepwell_audit (
  id text COLLATE "C" NOT NULL,
  seq bigint NOT NULL,
  at timestamp with time zone NOT NULL,
  namespace text COLLATE "C" NOT NULL,
  action text COLLATE "C" NOT NULL,
  actor text COLLATE "C",
  tenant text COLLATE "C",
  user_id text COLLATE "C",
  run_id text COLLATE "C",
  root_id text COLLATE "C",
  agent text COLLATE "C",
  subject text COLLATE "C",
  tool text COLLATE "C",
  input text,
  details text
);

CREATE TABLE stepwell_blobs (
  blob text COLLATE "C" NOT NULL,
  piece integer NOT NULL,
  data bytea NOT NULL
);

CREATE TABLE stepwell_costs (
  run_id text COLLATE "C",
  ended_at timestamp with time zone NOT NULL,
  day date NOT NULL,
  namespace text COLLATE "C" NOT NULL,
  tenant text COLLATE "C" NOT NULL,
  agent text COLLATE "C" NOT NULL,
  model text COLLATE "C" NOT NULL,
  tool text COLLATE "C" NOT NULL,
  user_id text COLLATE "C" NOT NULL,
  batch text COLLATE "C" NOT NULL,
  cost_micros bigint NOT NULL,
  unconfirmed_micros bigint NOT NULL,
  input_tokens bigint NOT NULL,
  output_tokens bigint NOT NULL,
  cache_read_tokens bigint NOT NULL,
  cache_write_tokens bigint NOT NULL,
  long_cache_write_tokens bigint NOT NULL,
  runs smallint NOT NULL,
  runs_by_model smallint NOT NULL,
  runs_by_tool smallint NOT NULL
);

CREATE TABLE stepwell_daily_costs (
  namespace text COLLATE "C" NOT NULL,
  day date NOT NULL,
  tenant text COLLATE "C" NOT NULL,
  agent text COLLATE "C" NOT NULL,
  model text COLLATE "C" NOT NULL,
  tool text COLLATE "C" NOT NULL,
  cost_micros bigint NOT NULL,
  unconfirmed_micros bigint NOT NULL,
  input_tokens bigint NOT NULL,
  output_tokens bigint NOT NULL,
  cache_read_tokens bigint NOT NULL,
  cache_write_tokens bigint NOT NULL,
  long_cache_write_tokens bigint NOT NULL,
  runs bigint NOT NULL,
  runs_by_model bigint NOT NULL,
  runs_by_tool bigint NOT NULL,
  cost_rows bigint NOT NULL
);

CREATE TABLE stepwell_files (
  root_id text COLLATE "C" NOT NULL,
  id text COLLATE "C" NOT NULL,
  blob text COLLATE "C" NOT NULL,
  info text COLLATE "C" NOT NULL,
  url text COLLATE "C"
);

CREATE TABLE stepwell_identity (
  id text COLLATE "C" NOT NULL
);

CREATE TABLE stepwell_records (
  run_id text COLLATE "C" NOT NULL,
  part integer NOT NULL,
  head text,
  outcome text,
  input text,
  fields text,
  events text,
  messages text
);

CREATE TABLE stepwell_runs (
  number bigint DEFAULT nextval('stepwell_runs_number_seq'::regclass) NOT NULL,
  id text COLLATE "C" NOT NULL,
  namespace text COLLATE "C" NOT NULL,
  root_id text COLLATE "C" NOT NULL,
  agent text COLLATE "C" NOT NULL,
  status text COLLATE "C" NOT NULL,
  seq bigint NOT NULL,
  revision bigint NOT NULL,
  created_at timestamp with time zone NOT NULL,
  ended_at timestamp with time zone NOT NULL,
  parent_id text COLLATE "C",
  error_code text COLLATE "C",
  tenant text COLLATE "C",
  user_id text COLLATE "C",
  session_id text COLLATE "C",
  batch text COLLATE "C",
  schedule text COLLATE "C",
  resumed_from text COLLATE "C",
  resumed_as text COLLATE "C",
  forked_from text COLLATE "C",
  cost_micros bigint NOT NULL,
  unconfirmed_micros bigint NOT NULL,
  input_tokens bigint NOT NULL,
  output_tokens bigint NOT NULL,
  cache_read_tokens bigint NOT NULL,
  cache_write_tokens bigint NOT NULL,
  long_cache_write_tokens bigint NOT NULL,
  words tsvector NOT NULL
);

CREATE TABLE stepwell_tags (
  run_id text COLLATE "C" NOT NULL,
  name text COLLATE "C" NOT NULL,
  value text COLLATE "C" NOT NULL,
  namespace text COLLATE "C" NOT NULL,
  seq bigint NOT NULL,
  ended_at timestamp with time zone NOT NULL
);

CREATE TABLE stepwell_version (
  version_num character varying(32) NOT NULL
);

ALTER TABLE stepwell_audit ADD CONSTRAINT stepwell_audit_pkey PRIMARY KEY (id);

ALTER TABLE stepwell_blobs ADD CONSTRAINT stepwell_blobs_pkey PRIMARY KEY (blob, piece);

ALTER TABLE stepwell_daily_costs ADD CONSTRAINT stepwell_daily_costs_pkey PRIMARY KEY (namespace, day, tenant, agent, model, tool);

ALTER TABLE stepwell_files ADD CONSTRAINT stepwell_files_pkey PRIMARY KEY (root_id, id);

ALTER TABLE stepwell_identity ADD CONSTRAINT stepwell_identity_pkey PRIMARY KEY (id);

ALTER TABLE stepwell_records ADD CONSTRAINT stepwell_records_pkey PRIMARY KEY (run_id, part);

ALTER TABLE stepwell_runs ADD CONSTRAINT stepwell_runs_pkey PRIMARY KEY (number);

ALTER TABLE stepwell_tags ADD CONSTRAINT stepwell_tags_pkey PRIMARY KEY (run_id, name);

ALTER TABLE stepwell_version ADD CONSTRAINT stepwell_version_pkc PRIMARY KEY (version_num);

CREATE INDEX stepwell_audit_by_action ON public.stepwell_audit USING btree (namespace, action, seq) WHERE (action IS NOT NULL);

CREATE INDEX stepwell_audit_by_actor ON public.stepwell_audit USING btree (namespace, actor, seq) WHERE (actor IS NOT NULL);

CREATE INDEX stepwell_audit_by_root_id ON public.stepwell_audit USING btree (namespace, root_id, seq) WHERE (root_id IS NOT NULL);

CREATE INDEX stepwell_audit_by_run_id ON public.stepwell_audit USING btree (namespace, run_id, seq) WHERE (run_id IS NOT NULL);

CREATE INDEX stepwell_audit_by_seq ON public.stepwell_audit USING btree (namespace, seq);

CREATE INDEX stepwell_audit_by_subject ON public.stepwell_audit USING btree (namespace, subject, seq) WHERE (subject IS NOT NULL);

CREATE INDEX stepwell_audit_by_tenant ON public.stepwell_audit USING btree (namespace, tenant, seq) WHERE (tenant IS NOT NULL);

CREATE INDEX stepwell_audit_by_time ON public.stepwell_audit USING btree (namespace, at);

CREATE INDEX stepwell_audit_by_tool ON public.stepwell_audit USING btree (namespace, tool, seq) WHERE (tool IS NOT NULL);

CREATE INDEX stepwell_audit_by_user_id ON public.stepwell_audit USING btree (namespace, user_id, seq) WHERE (user_id IS NOT NULL);

CREATE INDEX stepwell_costs_by_end ON public.stepwell_costs USING btree (namespace, ended_at);

CREATE INDEX stepwell_costs_by_run ON public.stepwell_costs USING btree (run_id);

CREATE INDEX stepwell_costs_by_tenant ON public.stepwell_costs USING btree (namespace, tenant, ended_at);

CREATE INDEX stepwell_files_by_blob ON public.stepwell_files USING btree (blob);

CREATE INDEX stepwell_runs_by_agent ON public.stepwell_runs USING btree (namespace, agent, seq);

CREATE INDEX stepwell_runs_by_batch ON public.stepwell_runs USING btree (namespace, batch, seq) WHERE (batch IS NOT NULL);

CREATE INDEX stepwell_runs_by_creation ON public.stepwell_runs USING btree (namespace, created_at, seq);

CREATE INDEX stepwell_runs_by_end ON public.stepwell_runs USING btree (namespace, ended_at, id) WHERE (parent_id IS NULL);

CREATE INDEX stepwell_runs_by_error_code ON public.stepwell_runs USING btree (namespace, error_code, seq) WHERE (error_code IS NOT NULL);

CREATE INDEX stepwell_runs_by_forked_from ON public.stepwell_runs USING btree (namespace, forked_from, seq) WHERE (forked_from IS NOT NULL);

CREATE INDEX stepwell_runs_by_root ON public.stepwell_runs USING btree (root_id) WHERE (parent_id IS NOT NULL);

CREATE INDEX stepwell_runs_by_seq ON public.stepwell_runs USING btree (namespace, seq);

CREATE INDEX stepwell_runs_by_session_id ON public.stepwell_runs USING btree (namespace, session_id, seq) WHERE (session_id IS NOT NULL);

CREATE INDEX stepwell_runs_by_status ON public.stepwell_runs USING btree (namespace, status, seq);

CREATE INDEX stepwell_runs_by_tenant ON public.stepwell_runs USING btree (namespace, tenant, seq) WHERE (tenant IS NOT NULL);

CREATE INDEX stepwell_runs_by_user_id ON public.stepwell_runs USING btree (namespace, user_id, seq) WHERE (user_id IS NOT NULL);

CREATE INDEX stepwell_runs_by_words ON public.stepwell_runs USING gin (words);

CREATE INDEX stepwell_tags_by_value ON public.stepwell_tags USING btree (namespace, name, value, seq);

CREATE UNIQUE INDEX stepwell_runs_by_id ON public.stepwell_runs USING btree (id);
