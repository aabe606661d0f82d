"""The recipe for Spack 1.0 or later. It builds the last commit of the checkout that holds it."""

from pathlib import Path

from spack.package import conflicts, depends_on, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage
from spack_repo.builtin.build_systems.cuda import CudaPackage


class Hearsay(CMakePackage, CudaPackage):  # type: ignore[misc]
    """Decentralized training for C programs, over libfabric."""

    git = Path(__file__).resolve().parents[6].as_uri()

    version("main", branch="main")

    variant("examples", default=True, description="Build hearsay-mlp and hearsay-gpt")

    depends_on("c", type="build")
    depends_on("cxx", type="build", when="+cuda")
    depends_on("cmake@3.18:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("libfabric@1.11:")
    depends_on("jansson@2.11:")
    depends_on("cuda@11.8:", when="+cuda")
    depends_on("openblas", when="+examples")
    depends_on("zlib-api", when="+examples")

    conflicts("platform=darwin", msg="Hearsay runs on Linux only")
    conflicts("platform=windows", msg="Hearsay runs on Linux only")

    def cmake_args(self) -> list[str]:
        arguments = [
            self.define_from_variant("HEARSAY_CUDA", "cuda"),
            self.define_from_variant("HEARSAY_EXAMPLES", "examples"),
        ]
        if self.spec.satisfies("+cuda") and not self.spec.satisfies("cuda_arch=none"):
            arguments.append(self.define_from_variant("CMAKE_CUDA_ARCHITECTURES", "cuda_arch"))
        return arguments
