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
INSERT INTO "records" VALUES('e58277bdcd5e',1,0,1.79822464228910493854e+09,'turn_started',1,'{"model":"m","sandbox":"namespaces","permission":"auto","follow_up":false,"context_window":128000}');
INSERT INTO "records" VALUES('e58277bdcd5e',2,1,1.79822464228910493854e+09,'prompted',1,'{"text":"$ echo 42 | tee answer","images":[]}');
INSERT INTO "records" VALUES('172d2fe37729',1,0,1.79822464230847096442e+09,'turn_started',1,'{"model":"m","sandbox":"namespaces","permission":"auto","follow_up":false,"context_window":128000}');
INSERT INTO "records" VALUES('172d2fe37729',2,1,1.79822464230847096442e+09,'prompted',1,'{"text":"give up","images":[]}');
INSERT INTO "records" VALUES('172d2fe37729',3,2,1.79822464233560800556e+09,'replied',1,'{"message":{"text":"give up","thinking":"","calls":[],"stop":"end","model":"m","opaque":{}},"step":1,"tokens":{"prompt":1889,"completion":2,"cached":0,"cache_write":0},"cost":null}');
INSERT INTO "records" VALUES('e58277bdcd5e',3,2,1.79822464236661911014e+09,'replied',1,'{"message":{"text":"","thinking":"","calls":[{"id":"call_1_0","name":"execute","arguments":"{\"command\": \"echo 42 | tee answer\"}","opaque":{}}],"stop":"end","model":"m","opaque":{}},"step":1,"tokens":{"prompt":1991,"completion":1,"cached":0,"cache_write":0},"cost":null}');
INSERT INTO "records" VALUES('e58277bdcd5e',4,3,1.79822464236661911014e+09,'call_started',1,'{"call":{"id":"call_1_0","name":"execute","arguments":"{\"command\": \"echo 42 | tee answer\"}","opaque":{}}}');
INSERT INTO "records" VALUES('e58277bdcd5e',5,4,1798224642.44994,'call_ended',1,'{"result":{"call_id":"call_1_0","name":"execute","text":"42","error":null,"details":{"truncated":false,"log_path":null,"exit_code":0,"termination_reason":null,"duration_ms":71},"images":[]}}');
INSERT INTO "records" VALUES('e58277bdcd5e',6,5,1.79822464247268295287e+09,'replied',1,'{"message":{"text":"42","thinking":"","calls":[],"stop":"end","model":"m","opaque":{}},"step":2,"tokens":{"prompt":2047,"completion":1,"cached":0,"cache_write":0},"cost":null}');
INSERT INTO "records" VALUES('172d2fe37729',4,3,1798224642.53546,'verified',1,'{"verified":false,"evidence":"[Exit code 1.]","exit_code":1,"checks_digest":"fcbcf165908dd18a9e49f7ff27810176db8e9f63b4352213741664245224f8aa","source_digests":{},"changed":[],"final":true}');
INSERT INTO "records" VALUES('172d2fe37729',5,4,1798224642.53546,'failed',1,'{"text":"The check failed. Its verification event has the evidence.","kind":"unverified","retryable":false}');
INSERT INTO "records" VALUES('172d2fe37729',6,5,1798224642.53546,'turn_ended',1,'{"status":"unverified","text":"give up"}');
INSERT INTO "records" VALUES('e58277bdcd5e',7,6,1.79822464259716606133e+09,'verified',1,'{"verified":true,"evidence":"[Exit code 0.]","exit_code":0,"checks_digest":"9b9d5595bcc8610b0c2a2a76d2ca8109cfed313decb9fdbcf28ead4e12d7b300","source_digests":{"answer":"084c799cd551dd1d8d5c5f9a5d593b2e931f5e36122ee5c793c1d08a19839cc0"},"changed":[],"final":true}');
INSERT INTO "records" VALUES('e58277bdcd5e',8,7,1.79822464259716606133e+09,'concluded',1,'{"text":"42"}');
INSERT INTO "records" VALUES('e58277bdcd5e',9,8,1.79822464259716606133e+09,'turn_ended',1,'{"status":"completed","text":"42"}');
INSERT INTO "records" VALUES('e435535c7d24',1,0,1798224642.59672,'turn_started',1,'{"model":"m","sandbox":"namespaces","permission":"auto","follow_up":false,"context_window":128000}');
INSERT INTO "records" VALUES('e435535c7d24',2,1,1798224642.59672,'prompted',1,'{"text":"$ sleep 600","images":[]}');
INSERT INTO "records" VALUES('e435535c7d24',3,2,1.79822464261814689637e+09,'replied',1,'{"message":{"text":"","thinking":"","calls":[{"id":"call_4_0","name":"execute","arguments":"{\"command\": \"sleep 600\"}","opaque":{}}],"stop":"end","model":"m","opaque":{}},"step":1,"tokens":{"prompt":1890,"completion":1,"cached":0,"cache_write":0},"cost":null}');
INSERT INTO "records" VALUES('e435535c7d24',4,3,1.79822464261814689637e+09,'call_started',1,'{"call":{"id":"call_4_0","name":"execute","arguments":"{\"command\": \"sleep 600\"}","opaque":{}}}');
INSERT INTO "records" VALUES('e435535c7d24',5,4,1.79822464322490501408e+09,'steer_queued',1,'{"id":"ff2fb1e4422e","text":"Use pytest.","delivery":"next","images":[]}');
CREATE TABLE sessions (
        id TEXT PRIMARY KEY,
        name TEXT UNIQUE,
        workspace TEXT NOT NULL,
        created REAL NOT NULL,
        settings TEXT NOT NULL
    );
INSERT INTO "sessions" VALUES('e58277bdcd5e',NULL,'/workspace',1.79822464084456944471e+09,'{"model": "m", "base_url": "http://127.0.0.1:35889/v1", "protect": [], "verify": "test -s answer"}');
INSERT INTO "sessions" VALUES('172d2fe37729',NULL,'/workspace',1.79822464085015773773e+09,'{"model": "m", "base_url": "http://127.0.0.1:35889/v1", "protect": []}');
INSERT INTO "sessions" VALUES('e435535c7d24',NULL,'/workspace',1.79822464256399798393e+09,'{"model": "m", "base_url": "http://127.0.0.1:35889/v1", "protect": []}');
COMMIT;
PRAGMA user_version = 1;
