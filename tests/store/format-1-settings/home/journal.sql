BEGIN TRANSACTION;
CREATE TABLE records (
        session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        parent INTEGER NOT NULL,
        ts REAL NOT NULL,
        kind TEXT NOT NULL,
        version INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (session, seq)
    );
INSERT INTO "records" VALUES('8feb4cc65856',1,0,1.79822462892047810556e+09,'turn_started',1,'{"model":"m","sandbox":"namespaces","permission":"ask","follow_up":false,"context_window":50000}');
INSERT INTO "records" VALUES('8feb4cc65856',2,1,1.79822462892047810556e+09,'prompted',1,'{"text":"go","images":[]}');
INSERT INTO "records" VALUES('8feb4cc65856',3,2,1.79822462893075609205e+09,'replied',1,'{"message":{"text":"{\"answer\": 1}","thinking":"","calls":[],"stop":"end","model":"m","opaque":{}},"step":1,"tokens":{"prompt":885,"completion":4,"cached":0,"cache_write":0},"cost":null}');
INSERT INTO "records" VALUES('8feb4cc65856',4,3,1.79822462900391197206e+09,'verified',1,'{"verified":true,"evidence":"[Exit code 0.]","exit_code":0,"checks_digest":"4566704a0eafbb71d851849a8ac3c87931772854b0a5a7ce7bc029907ac8857d","source_digests":{},"changed":[],"final":true}');
INSERT INTO "records" VALUES('8feb4cc65856',5,4,1.79822462900391197206e+09,'concluded',1,'{"text":"{\"answer\": 1}"}');
INSERT INTO "records" VALUES('8feb4cc65856',6,5,1.79822462900391197206e+09,'turn_ended',1,'{"status":"completed","text":"{\"answer\": 1}"}');
CREATE TABLE sessions (
        id TEXT PRIMARY KEY,
        name TEXT UNIQUE,
        workspace TEXT NOT NULL,
        created REAL NOT NULL,
        settings TEXT NOT NULL
    );
INSERT INTO "sessions" VALUES('8feb4cc65856','options','/tmp/released/project',1.79822462860854554171e+09,'{"model": "m", "base_url": "http://127.0.0.1:36975/v1", "api": "openai-completions", "context_window": 50000, "thinking": "high", "policy": "/tmp/released/project/strict.toml", "permission": "ask", "on_ask": "park", "tools": ["read", "execute"], "protect": ["kept.txt"], "output_schema": {"type": "object", "required": ["answer"]}, "verify_retries": 1, "verify": "test -s kept.txt", "baseline": "d74ce4e071c792f5bc3823e99529eb6e0b262c9ba741b911bcd27b83acd3a4bd"}');
COMMIT;
PRAGMA user_version = 1;
