# A whole operating system in a boot sector. It shows each key and each serial byte on the screen and on the serial
# port. At boot it says "count N", from its disk. Some characters are commands:
#
#   +  add one to the count on the disk     $  write to every 64 KiB of the disk
#   #  reboot     !  power off     %  panic
	.code16
	.set SERIAL, 0x3f8
	.set BUFFER, 0x8000
	.globl _start
_start:
	xor %ax, %ax
	mov %ax, %ds
	mov %ax, %ss
	mov $0x7c00, %sp
	sti
	mov $0x42, %ah
	call disk
report:
	mov $count, %si
	call say
	mov BUFFER, %al
	add $'0', %al
	call show
	mov $line, %si
	call say

# It sleeps only after many idle turns, so that it keeps up with a stream of bytes.
busy:
	mov $3000, %bp
poll:
	mov $SERIAL + 5, %dx
	in %dx, %al
	test $1, %al
	jz keys
	mov $SERIAL, %dx
	in %dx, %al
	jmp take
keys:
	mov $1, %ah
	int $0x16
	jz idle
	xor %ah, %ah
	int $0x16
	jmp take
idle:
	dec %bp
	jnz poll
	inc %bp
	hlt
	jmp poll

take:
	cmp $'+', %al
	je add
	cmp $'$', %al
	je fill
	cmp $'#', %al
	je reboot
	cmp $'!', %al
	je off
	cmp $'%', %al
	je panic
	call show
	jmp busy
add:
	incb BUFFER
	mov $0x43, %ah
	call disk
	jmp report
fill:
	addl $128, sector
	mov $0x43, %ah
	call disk
	jnc fill
	jmp busy
reboot:
	mov $0xcf9, %dx
	mov $6, %al
	out %al, %dx
	jmp busy
off:
	mov $0x604, %dx
	mov $0x2000, %ax
	out %ax, %dx
	jmp busy
panic:
	mov $0x505, %dx
	mov $1, %al
	out %al, %dx
	jmp busy

disk:
	xor %al, %al
	mov $0x80, %dl
	mov $packet, %si
	int $0x13
	ret
say:
	lodsb
	test %al, %al
	jz 1f
	call show
	jmp say
show:
	push %ax
	mov $0x0e, %ah
	mov $7, %bx
	int $0x10
	pop %ax
	mov %al, %ah
	mov $SERIAL + 5, %dx
2:	in %dx, %al
	test $0x20, %al
	jz 2b
	mov %ah, %al
	mov $SERIAL, %dx
	out %al, %dx
1:	ret

count:	.asciz "count "
line:	.asciz "\r\n"
packet:	.word 16, 1, BUFFER, 0
sector:	.quad 1
	.org 510
	.word 0xaa55
