"""Compare flashinfer's prebuilt sampling and decode attention with plain torch. 77: no GPU."""

import os
import sys

os.environ["FLASHINFER_DISABLE_JIT"] = "1"  # only what the wheel holds may run

import flashinfer
import torch

if not torch.cuda.is_available():
    sys.exit(77)
torch.manual_seed(0)
certain = torch.eye(8, device="cuda")
assert flashinfer.sampling.sampling_from_probs(certain).tolist() == list(range(8))

heads, size, length = 4, 128, 16
query = torch.randn(1, heads, size, dtype=torch.bfloat16, device="cuda")
page = torch.randn(1, 2, length, heads, size, dtype=torch.bfloat16, device="cuda")
workspace = torch.zeros(2**27, dtype=torch.uint8, device="cuda")
decode = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace, "NHD")
tables = (torch.tensor(x, dtype=torch.int32, device="cuda") for x in ([0, 1], [0], [length]))
decode.plan(*tables, heads, heads, size, length, q_data_type=torch.bfloat16)

keys, values = page[0].float().transpose(1, 2)
expected = torch.nn.functional.scaled_dot_product_attention(query[0, :, None].float(), keys, values)
torch.testing.assert_close(decode.run(query, page)[0].float(), expected[:, 0], atol=2e-2, rtol=2e-2)
