"""All of a Redis as JSON, which any server can load. Each byte is the character with its number."""

from pathlib import Path

from lanework.queues.connection.keys import Key


def path_of(version):
    return Path(__file__).with_name(f"format-{version}.json")


def set_clock(redis, milliseconds, prefix="rq:"):
    """The scripts' clock only goes forward, so a dump is made far in the future, and opened there."""
    seconds, microseconds = redis.time()
    ahead = milliseconds - seconds * 1000 - microseconds // 1000
    assert ahead > 0, "the real clock has passed the dump's"
    redis.hset(Key.settings.under(prefix), "clock", ahead)


def read(redis):
    return {_text(key): entry for key in sorted(redis.keys()) if (entry := _entry(redis, key))}


def write(redis, keys):
    for name, entry in keys.items():
        key, value = _bytes(name), _bytes(entry["value"])
        match entry["type"]:
            case "string":
                redis.set(key, value)
            case "list":
                redis.rpush(key, *value)
            case "set":
                redis.sadd(key, *value)
            case "hash":
                redis.hset(key, mapping=value)
            case "zset":
                redis.zadd(key, value)
            case "stream":
                for entry_id, fields in value.items():
                    redis.xadd(key, fields, entry_id)
        if "expires_in" in entry:
            redis.pexpire(key, entry["expires_in"])


def _entry(redis, key):
    readers = {
        "none": lambda: None,  # it has just expired
        "string": lambda: redis.get(key),
        "list": lambda: redis.lrange(key, 0, -1),
        "set": lambda: sorted(redis.smembers(key)),
        "hash": lambda: dict(sorted(redis.hgetall(key).items())),
        "zset": lambda: {
            member: f"{float(score):.17g}".encode()
            for member, score in redis.zrange(key, 0, -1, withscores=True)
        },
        "stream": lambda: dict(redis.xrange(key)),
    }
    kind, left = redis.type(key).decode(), redis.pttl(key)
    value = readers[kind]()
    return value and {"type": kind, "value": _text(value)} | ({"expires_in": left} if left > 0 else {})


def _text(value):
    return _each(value, lambda raw: raw.decode("latin-1"))


def _bytes(value):
    return _each(value, lambda text: text.encode("latin-1"))


def _each(value, convert):
    if isinstance(value, dict):
        return {convert(name): _each(item, convert) for name, item in value.items()}
    return [*map(convert, value)] if isinstance(value, list) else convert(value)
