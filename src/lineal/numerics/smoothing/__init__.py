"""Local polynomial fits. A fast method gives kernel-weighted sums; where they are too rough, rotations take over."""
