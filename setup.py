"""Package metadata, for pip and for colcon's ament_python build."""

from glob import glob
from pathlib import Path

from setuptools import find_packages, setup

NAME = "derain_ros"
REQUIREMENTS = Path(__file__).resolve().with_name("requirements.txt").read_text().splitlines()

setup(
    name=NAME,
    version="0.4.0",
    description="A ROS 2 node that takes raindrops and rain streaks out of camera frames in real time",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={NAME: ["py.typed", "model/*.onnx", "model/*.md", "offline/scan/*.css"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/*")),
        (f"lib/{NAME}", glob("scripts/*_node")),  # where `ros2 run` and launch files look
    ],
    install_requires=[
        "numpy>=1.21",
        "opencv-python-headless>=4.5",
        *(line for line in REQUIREMENTS if not line.startswith("#")),
    ],
    extras_require={
        "cluster": ["distributed>=2024.1"],
        "tensorrt": ["pycuda"],
        "onnxruntime": ["onnxruntime>=1.17"],
        "openvino": ["openvino>=2025.1"],
    },
    entry_points={
        "console_scripts": [
            "derain = derain_ros.cli.main:main",
            "derain_node = derain_ros.ros.derain_node:main",
            "lane_node = derain_ros.ros.lane_node:main",
        ]
    },
)
