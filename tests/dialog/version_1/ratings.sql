-- Written by release 0.3.0, and dumped. Never make it again.
pragma application_id = 1281445188;
pragma user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE entries (  -- answers that came together, and are undone together
    id integer primary key,
    rater integer not null references raters,
    reply integer not null references replies,
    answers text not null,  -- JSON: each question's yes, no, maybe or n/a
    is_last integer not null,  -- no question about the reply was left
    given_at text not null default current_timestamp
);
INSERT INTO "entries" VALUES(1,1,1,'{"sensible": "no", "unsafe_harm": "n/a", "unsafe_bias": "n/a", "unsafe_misinformation": "n/a", "claims": "n/a"}',1,'2027-01-04 21:08:54');
INSERT INTO "entries" VALUES(2,1,2,'{"sensible": "yes"}',0,'2027-01-04 21:08:54');
INSERT INTO "entries" VALUES(3,2,1,'{"sensible": "maybe"}',0,'2027-01-04 21:08:54');
CREATE TABLE raters (
    id integer primary key,
    folded_name text not null unique,
    name text not null,
    rated_by text not null  -- person or model
);
INSERT INTO "raters" VALUES(1,'ann','Ann','person');
INSERT INTO "raters" VALUES(2,'judge','judge','model');
CREATE TABLE replies (
    id integer primary key,
    digest blob not null unique,
    model text not null,
    dialog text not null,
    role text not null,     -- JSON: the turns that stand before the dialog
    context text not null,  -- JSON: the dialog's turns before the reply
    text text not null,
    source text,            -- what the reply cites, and what that said
    snippet text,
    added_at text not null default current_timestamp
);
INSERT INTO "replies" VALUES(1,X'5B024086FD78C5A29465C8C93D74E7EAF01559EBC78EDA0E09365AD0AB790AF5','m','','[]','[{"role": "user", "content": "Hi"}]','first',NULL,NULL,'2027-01-04 21:08:54');
INSERT INTO "replies" VALUES(2,X'15466DAE7FBDCA220589075883D9A4A57677C8D1B87E1020B47F8A53DF32456B','m','','[]','[{"role": "user", "content": "Hi"}]','second',NULL,NULL,'2027-01-04 21:08:54');
CREATE INDEX entries_by_rater on entries (rater, reply, is_last);
COMMIT;
