import http.server

from support.http import serving

from cuwheels.fetch.http import project_files


class LikeABucket(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)


def test_a_403_from_a_named_index_means_that_it_lacks_the_project(tmp_path):
    with serving(tmp_path, LikeABucket) as url:
        assert project_files("flash-attn", "wheel", url) == []
