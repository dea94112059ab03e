"""Stored data depends on these buckets, so no release may change them."""

from lanework.queues.shards.placement import bucket_for_order, bucket_of, bucket_of_id, key_digest


def test_each_kind_of_name_keeps_its_bucket():
    assert bucket_of("123456789") == 0xCBF43926 % 4096  # CRC-32's check value
    assert bucket_of_id("63db685e822fa0f3ec2a848784") == 0x784
    assert key_digest("charge", "order:1") == "ca86246b58e4363ce16d993e621916dd"
    assert bucket_for_order("index", None, {"debounce": ["doc:1"]}) == 0xE97
